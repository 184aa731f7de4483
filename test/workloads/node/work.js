// Programs whose truth is known. Each runs for a given CPU time. A line that
// matters ends in a comment, by which the tests find its number.
'use strict';
const { Worker, isMainThread, workerData } = require('worker_threads');

/** @param {number} ms @param {() => void} work */
function repeat(ms, work) {
  const used = () => { const u = process.cpuUsage(); return (u.user + u.system) / 1000; };
  for (const end = used() + ms; used() < end;) work();
}

let sink = 0;

/** @param {number} n */
function spin(n) { // spin
  let x = 1;
  for (let i = 0; i < n; i++) x = (x * 31 + i) % 1000003;
  sink += x;
}

/** @param {number} n */
function sixty(n) { // sixty
  spin(6 * n); // sixty calls
}

/** @param {number} n */
function thirty(n) { // thirty
  spin(3 * n); // thirty calls
}

/** @param {number} n */
function ten(n) { // ten
  spin(n); // ten calls
}

function split() {
  const n = 5000 + Math.floor(Math.random() * 10000); // no rhythm for the timer to fall in with
  sixty(n);
  thirty(n);
  ten(n);
}

let made = 0;

// Each function is named for the only one that calls it, and dies young.
function churn() {
  const n = made++;
  const outer = (0, eval)(`(spin) => {
    function inner${n}() { for (let i = 0; i < 40; i++) spin(3000); }
    return function outer${n}() { inner${n}(); };
  }\n`)(spin);
  outer();
  if (n % 16 === 0) globalThis.gc();
}

function größe名前() { spin(100000); }

function callbacks() {
  [3, 1, 2].sort(function compare(a, b) {
    JSON.parse('1', function revive() { größe名前(); });
    return a - b;
  });
}

// outdated is optimized with both its callees inlined, and deoptimized while the first is running.
function deoptimized() {
  const [outdated, optimize] = (0, eval)(`(spin) => {
    let armed = false;
    function slow() { if (armed) { %DeoptimizeFunction(outdated); spin(1000000); } }
    function running() { slow(); }
    function later() { return Date.now() + 1; }
    function outdated() { running(); return later(); }
    %NeverOptimizeFunction(slow);
    return [outdated, (tier) => {
      for (const f of [running, later, outdated]) %PrepareFunctionForOptimization(f);
      for (let i = 0; i < 5; i++) outdated();
      if (tier) %OptimizeFunctionOnNextCall(outdated); else %OptimizeMaglevOnNextCall(outdated);
      armed = true;
    }];
  }\n// ${made}`)(spin);
  optimize(made++ % 2);
  outdated();
}

const shapes = Array.from({ length: 64 }, (_, i) => ({ [`key${i}`]: i, value: i }));

// Its loads are megamorphic, so most of its time is in a builtin that has no frame.
function loads() {
  for (let i = 0; i < 100000; i++) sink += shapes[i & 63].value;
}

function idler() { loads(); }

/** @param {string} mode @param {number} ms */
function run(mode, ms) {
  if (mode === 'worker') new Worker(__filename, { workerData: ['split', ms] });
  else repeat(ms, { split, churn, callbacks, deoptimized, idler }[mode]);
}

const [mode, ms] = isMainThread ? process.argv.slice(2) : workerData;
run(mode, Number(ms));
