/**
 * Tells whether another process is alive, by a Unix socket that it listens on. Node has no file locks.
 *
 * The kernel answers for a process that is busy or stopped, and across containers that share a volume.
 */
import { once } from "node:events";
import { mkdtemp, rm, symlink } from "node:fs/promises";
import { connect, createServer, type Server } from "node:net";
import { tmpdir } from "node:os";
import { basename, dirname, join } from "node:path";

/** macOS allows 103 bytes, and Linux 107. Node cuts a longer path short without an error. */
const MAX_SOCKET_PATH_BYTES = 103;

/** Listen until the server is closed or the process ends. It does not keep the process alive. */
export function announce(path: string): Promise<Server> {
  return withShortPath(path, async (short) => {
    const server = createServer((socket) => socket.destroy()).unref();
    // Without `exclusive`, a cluster's primary process would listen for its worker.
    await once(server.listen({ path: short, exclusive: true }), "listening");
    return server.on("error", () => undefined); // a failed accept does not change the answer
  });
}

export function isAlive(path: string): Promise<boolean> {
  return withShortPath(path, async (short) => {
    const socket = connect(short);
    try {
      await once(socket, "connect");
      return true;
    } catch (error) {
      return !["ECONNREFUSED", "ENOENT"].includes((error as NodeJS.ErrnoException).code ?? "");
    } finally {
      socket.destroy();
    }
  });
}

/** If the path is too long for a socket, reach its directory through a temporary link. */
async function withShortPath<T>(path: string, use: (path: string) => Promise<T>): Promise<T> {
  if (Buffer.byteLength(path) <= MAX_SOCKET_PATH_BYTES) return use(path);
  const temporary = await mkdtemp(join(tmpdir(), "memind-"));
  try {
    const short = join(temporary, "d", basename(path));
    if (Buffer.byteLength(short) > MAX_SOCKET_PATH_BYTES) throw new Error("TMPDIR is too long for a socket");
    await symlink(dirname(path), dirname(short));
    return await use(short);
  } finally {
    await rm(temporary, { recursive: true });
  }
}
