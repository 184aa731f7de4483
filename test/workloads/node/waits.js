// A worker blocks in Atomics.wait, and the main thread in a read of its input, each under 100 functions.
'use strict';
const { readSync, writeSync } = require('fs');
const { Worker, isMainThread, parentPort } = require('worker_threads');

/** @param {() => void} call */
function deeply(call) {
  for (let i = 0; i < 100; i++) call = new Function('next', `return function level${i}() { next(); };`)(call);
  call();
}

function park() { Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0); }

let blocking = false;
function readInput() { if (blocking) readSync(0, Buffer.alloc(1)); }
function inlined() { readInput(); }
function optimized() { inlined(); }

function block() {
  (0, eval)(`(readInput, inlined, optimized) => {
    %NeverOptimizeFunction(readInput);
    for (const f of [inlined, optimized]) %PrepareFunctionForOptimization(f);
    for (let i = 0; i < 5; i++) optimized();
    ${process.config.variables.v8_enable_maglev ? '%OptimizeMaglevOnNextCall' : '%OptimizeFunctionOnNextCall'}(optimized);
  }`)(readInput, inlined, optimized);
  blocking = true;
  writeSync(1, 'ready\n');
  deeply(optimized);
}

if (isMainThread) {
  new Worker(__filename).on('message', block);
} else {
  parentPort.postMessage('');
  deeply(park);
}
