// pprof colours a function by its package, which C and the kernel lack. This
// wraps its flame graph so that colour tells the source file or library.
function colouredByFile(stackViewer) {
  return (stacks, nodes) => {
    for (const source of stacks.Sources) {
      source.Color = [...source.FileName].reduce((hash, c) => (hash * 31 + c.codePointAt(0)) % 1048573, 0);
    }
    stackViewer(stacks, nodes);
  };
}
