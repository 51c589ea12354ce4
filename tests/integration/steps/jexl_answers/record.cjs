// Records the npm package's answers: npm install --no-save jexl@2.3.0 && node record.cjs > answers.json
const jexl = require("jexl");

const context = {
  a: { n: 5, s: "Abc", zero: 0, nothing: null, yes: true, empty: [], tags: ["x", "y"] },
  rows: [{ id: 1, p: { q: 2 } }, { id: 2, p: { q: 9 } }],
  trueish: 1,
};
const expressions = String.raw`
a.n > 3 && a.s == 'Abc' ; a.zero || a.n ; a.yes && a.zero ; !a.empty ; !a.ghost.deeper ; !!a.s ; trueish
a.n == '5' ; a.yes == 1 ; a.nothing == a.ghost ; a.nothing == 0 ; a.tags == 'x,y' ; [1] == [1] ; '' == 0
a.ghost > 1 ; a.ghost <= 1 ; a.nothing >= 0 ; '10' < '9' ; '10' < 9 ; a.s != 'abc'
1 + 2 * 3 ; (1 + 2) * 3 ; 10 - (4 - 1) - 2 ; 2 * (3 + 4) * 5 ; 2 ^ 3 ^ 2 ; -7 % 3 ; -7 // 2 ; 7 / 2 ; 1 / 0 ; 0 / 0
a.s + 1 ; 1 + a.yes ; a.tags + 1 ; 0.1 + 0.2 ; '3' * '4' ; a.n - 1 ; a.n -1 ; true || false && false
a.zero ?: 'else' ; a.n ?: 'else' ; a.empty ? 'full' : 'none' ; a.zero ? 1 : a.yes ? 2 : 3
'x' in a.tags ; 'b' in a.s ; 1 in ['1'] ; 'n' in a ; 1 in [true]
rows[.id == 2].p.q ; rows[.p.q > 5].id ; rows[.id > 5] ; rows.id ; rows[1].id ; rows[-1] ; a[.n == 5].s
a['n'] ; a.tags['length'] ; a.tags.length ; a.s.length ; a[true].n ; a[false] ; a.ghost[.x == 1]
{k: a.n}.k ; 'it\'s' ; "a\\b" ; 'a\nb' ; a.s | upper ; a.s|upper == 'ABC'
`.trim().split(/ ; |\n/);

jexl.addTransform("upper", (text) => text.toUpperCase());
const answers = expressions.map((source) => {
  const answer = jexl.evalSync(source, context);
  return "  " + JSON.stringify([source, String(answer), Boolean(answer)]);
});
console.log(`{"context": ${JSON.stringify(context)}, "answers": [\n${answers.join(",\n")}\n]}`);
