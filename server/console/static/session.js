// What this tab remembers until it is closed: the key, and what is typed but not yet sent.

const MOST_DRAFTS = 50;
// Several servers may share an origin, under different prefixes.
const NAME = `rejoinder:${location.pathname}`;

function restore() {
  try {
    return JSON.parse(sessionStorage.getItem(NAME));
  } catch {
    return null; // The browser blocks storage: the console works, and a reload forgets.
  }
}

let kept = { key: null, drafts: [], ...restore() };

function keep(changes) {
  kept = { ...kept, ...changes };
  try {
    sessionStorage.setItem(NAME, JSON.stringify(kept));
  } catch (error) {
    console.warn("The key and the drafts will not outlast a reload.", error);
  }
}

export const key = () => kept.key;

/** Another key is another person, who is not shown the drafts of the last. */
export const setKey = (key) => keep({ key, drafts: [] });

export const draft = (name) => new Map(kept.drafts).get(name);

/** An empty value forgets it. */
export function setDraft(name, value) {
  const others = kept.drafts.filter(([each]) => each !== name);
  keep({ drafts: (value ? [...others, [name, value]] : others).slice(-MOST_DRAFTS) });
}
