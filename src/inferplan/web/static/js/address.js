// A page's state is its query. A pasted config goes after the #, since servers limit the length of what comes before.

export function addressOf(page, { config, ...state }) {
  const query = new URLSearchParams(state).toString();
  return `/${page}${query && "?"}${query}${config ? `#${new URLSearchParams({ config })}` : ""}`;
}

export function stateOf({ search, hash }) {
  const config = new URLSearchParams(hash.slice(1)).get("config");
  return { ...Object.fromEntries(new URLSearchParams(search)), ...(config && { config }) };
}
