// The backend of a page that "oprof-report serve" sent.

/**
 * @param {string} route
 * @param {URLSearchParams} query
 * @param {AbortSignal} signal
 */
async function ask(route, query, signal) {
  const response = await fetch(`${route}?${query}`, {signal}).catch((error) => {
    throw signal.aborted ? error : new Error('oprof-report serve does not answer. Trying again…');
  });
  if (response.status === 401) throw new Error('The server has a new token. Open the address that it printed.');
  if (!response.ok) throw new Error(await response.text());
  return response.status === 204 ? null : response.json();
}

/** @type {import('./types.js').Backend} */
export const server = {
  served: true,
  contents: [],
  chart: (query, signal) => ask('timeline', query, signal),
  profile: (query, signal) => ask('profile', query, signal),
};
