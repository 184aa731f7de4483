function hotInJavaScript(n) {
  let sum = 0;
  for (let i = 0; i < n; i++) sum = (sum * 31 + i) | 0;
  return sum;
}

while (process.cpuUsage().user < 1e6) hotInJavaScript(1e6);
