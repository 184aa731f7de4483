// Spins under 30 different functions. With the path of an addon, calls that instead.
'use strict';
const addon = process.argv[2];
let call = addon ? () => process.dlopen({ exports: {} }, addon) : () => { for (;;); };
for (let i = 0; i < 30; i++) call = new Function('next', `return function level_${i}() { next(); };`)(call);
call();
