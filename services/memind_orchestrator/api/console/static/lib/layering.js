// Lays a directed graph out in rows, top down. An edge that spans rows gets a waypoint in each, so that it
// passes beside the nodes there and never behind one.

const GAP = 24;
const WAYPOINT_WIDTH = 16;
const MAX_WAYPOINTS = 20_000;

/** Each node's longest distance from a root. A draft may have a cycle, whose nodes stay where they were first reached. */
function ranks(nodes, edges) {
  const rank = new Map(nodes.map((node) => [node.id, 0]));
  const outgoing = Map.groupBy(edges, (edge) => edge.from);
  const awaited = new Map([...Map.groupBy(edges, (edge) => edge.to)].map(([id, into]) => [id, into.length]));
  const ready = nodes.map((node) => node.id).filter((id) => !awaited.has(id));
  for (const id of ready) {
    for (const { to } of outgoing.get(id) ?? []) {
      rank.set(to, Math.max(rank.get(to), rank.get(id) + 1));
      awaited.set(to, awaited.get(to) - 1);
      if (!awaited.get(to)) ready.push(to);
    }
  }
  return rank;
}

const mean = (numbers) => numbers.reduce((sum, number) => sum + number, 0) / (numbers.length || 1);

/** Gives each node a `{row, x}` and each edge a list of them, with `x` measured from the middle. */
export function layOut(nodes, allEdges, nodeWidth) {
  const known = new Set(nodes.map((node) => node.id));
  const edges = allEdges.filter((edge) => known.has(edge.from) && known.has(edge.to));
  const rank = ranks(nodes, edges);
  const places = new Map(nodes.map((node) => [node.id, { row: rank.get(node.id), width: nodeWidth, above: [] }]));
  const waypoints = [];

  const routes = edges.map((edge) => {
    const [start, end] = [places.get(edge.from), places.get(edge.to)];
    const points = [start];
    for (let row = start.row + 1; row < end.row && waypoints.length < MAX_WAYPOINTS; row++) {
      points.push({ row, width: WAYPOINT_WIDTH, above: [points.at(-1)] });
      waypoints.push(points.at(-1));
    }
    end.above.push(points.at(-1));
    return { edge, points: [...points, end] };
  });

  const rows = [...Map.groupBy([...places.values(), ...waypoints], (place) => place.row)].sort(([a], [b]) => a - b);
  let width = 0;
  for (const [, row] of rows) {
    const pull = (place) => mean(place.above.map((parent) => parent.x ?? 0));
    const span = row.reduce((sum, place) => sum + place.width + GAP, 0);
    let left = -span / 2;
    for (const place of row.toSorted((a, b) => pull(a) - pull(b))) {
      place.x = left + (place.width + GAP) / 2;
      left += place.width + GAP;
    }
    width = Math.max(width, span);
  }
  return { places, routes, width, rows: Math.max(-1, ...rank.values()) + 1 };
}
