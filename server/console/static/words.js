// Values as a person reads them.

/** "plan_review" becomes "Plan review". */
export function humane(name) {
  const words = name.replaceAll("_", " ").trim();
  return words.charAt(0).toUpperCase() + words.slice(1);
}

/** A name from code, such as an enum's "next_day", as a label. Other text stays as it is. */
export const labelFor = (value) => (/^[a-z][a-z\d_]*$/.test(value) ? humane(value) : value);

/** The parts that are there, on one line. */
export const inLine = (...parts) => parts.filter(Boolean).join(" · ");

export function clip(text, length) {
  const characters = [...text];
  return characters.length > length ? `${characters.slice(0, length - 1).join("")}…` : text;
}

export function duration(seconds) {
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  if (seconds < 3600) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800
    ? `${(seconds / 3600).toFixed(1)} h`
    : `${Math.round(seconds / 86_400)} d`;
}

export function moment(seconds, timeStyle = "short") {
  return new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle });
}
