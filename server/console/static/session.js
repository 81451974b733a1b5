// What this tab remembers until it is closed: the key, and where its chats have got to.

const MOST_CHATS = 20;
// Several servers may share an origin, under different prefixes.
const NAME = `rejoinder:${location.pathname}`;

function restore() {
  try {
    return JSON.parse(sessionStorage.getItem(NAME));
  } catch {
    return null; // The browser blocks storage: the console works, and a reload forgets.
  }
}

let kept = restore() ?? { key: null, chats: [] };

function keep(changes) {
  kept = { ...kept, ...changes };
  try {
    sessionStorage.setItem(NAME, JSON.stringify(kept));
  } catch (error) {
    console.warn("The key and the recent chats will not outlast a reload.", error);
  }
}

export const key = () => kept.key;

/** Another key is another person, who is not shown the chats of the last. */
export const setKey = (key) => keep({ key, chats: [] });

/** Each is `{agent, response, title}`, the latest first. */
export const chats = () => kept.chats;

/** Notes that a chat has got to `chat.response`, from the response `before` if there was one. */
export function rememberChat(chat, before) {
  const same = ({ response }) => response === before || response === chat.response;
  const { title } = kept.chats.find(same) ?? chat;
  const others = kept.chats.filter((each) => !same(each));
  keep({ chats: [{ ...chat, title }, ...others].slice(0, MOST_CHATS) });
}
