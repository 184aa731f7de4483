// Spins under 30 different functions of one script. With the path of an addon, calls that instead.
'use strict';
const addon = process.argv[2];
const call = addon ? () => process.dlopen({ exports: {} }, addon) : () => { for (;;); };
let source = 'function level_0() { call(); }\n';
for (let i = 1; i < 30; i++) source += `function level_${i}() { level_${i - 1}(); }\n`;
new Function('call', source + 'level_29();')(call);
