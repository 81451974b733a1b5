// Form fields from a JSON Schema.
//
// A field is `{element, read, find, complain, save, restore}`. `read()` gives JSON text, so that no number is
// rounded on its way; undefined if the field is empty; and it throws Unfit once it has complained.
// `find(steps)` gives the innermost field on a dotted path. `save()` gives what is typed, fit or
// not, for `restore(saved)`.

import { button, h, newId } from "./dom.js";
import { humane, labelFor } from "./words.js";

export class Unfit extends Error {}

const BOUNDS = {
  minimum: ["at least", (value, bound) => value >= bound],
  exclusiveMinimum: ["more than", (value, bound) => value > bound],
  maximum: ["at most", (value, bound) => value <= bound],
  exclusiveMaximum: ["less than", (value, bound) => value < bound],
};
const EXAMPLES = { "date-time": "2030-01-31T09:30:00Z", duration: "PT1H30M" };

/** `seen` holds the references that lead here: a recursive type ends in a box for JSON. */
export function field(declared, { label, required, root = declared, seen = [] }) {
  const { schema, nullable, refs } = resolve(declared, root);
  const recursive = refs.some((ref) => seen.includes(ref));
  const place = {
    label,
    required: required && !nullable,
    nullable,
    root,
    seen: [...seen, ...refs],
  };
  const made = (recursive ? json : makerOf(schema))(schema, place);
  const read = () => {
    const text = made.read();
    if (text !== undefined) return text;
    if (place.required) refuse(made, "This is required.");
    // Left out, it would take the default that the person has just cleared.
    return nullable && (required || schema.default != null) ? "null" : undefined;
  };
  return { ...made, read };
}

function resolve(declared, root) {
  let [schema, nullable, refs] = [declared, false, []];
  while (true) {
    const { $ref, anyOf, ...own } = schema;
    const options = anyOf?.filter((option) => option.type !== "null");
    if (anyOf && options.length < anyOf.length) nullable = true;
    if ($ref && !refs.includes($ref)) {
      refs.push($ref);
      schema = { ...root.$defs?.[$ref.split("/").at(-1)], ...own };
    } else if (options?.length === 1) {
      schema = { ...options[0], ...own };
    } else {
      return { schema, nullable, refs };
    }
  }
}

function makerOf(schema) {
  if (schema.enum || "const" in schema || schema.type === "boolean") return choice;
  if (schema.type === "string") return text;
  if (schema.type === "integer" || schema.type === "number") return number;
  if (schema.anyOf?.some(({ type }) => type === "number") && schema.anyOf.every(isScalar)) {
    // A Decimal is a number or its digits, but `float | str` takes any words.
    const takesWords = ({ type, format }) => type === "string" && format !== "decimal";
    return schema.anyOf.some(takesWords) ? text : number;
  }
  if (schema.type === "object" && schema.properties) return object;
  return schema.type === "array" && schema.items && !schema.prefixItems ? list : json;
}

const isScalar = ({ type }) => ["string", "number", "integer", "null"].includes(type);

function refuse(field, message) {
  field.complain(message);
  throw new Unfit(message);
}

/** The server names one fault at a time, so what the schema alone can tell is checked here. */
function checkSize(field, size, least, most, unit) {
  const count = (number) => `${number} ${unit}${number === 1 ? "" : "s"}`;
  if (size < least) refuse(field, `Enter at least ${count(least)}.`);
  if (size > most) refuse(field, `Enter at most ${count(most)}.`);
}

/** A control or a group, with its label, its hint and a place for its error. */
function frame(control, { label, required }, hints, read) {
  const [id, isGroup] = [newId(), control.tagName === "DIV"];
  const hint = hints.filter(Boolean).join(" ");
  const error = h("p", { class: "error", id: `${id}-error` });
  const name = [label, !required && h("span", { class: "quiet" }, " (optional)")];
  const element = h(
    isGroup ? "fieldset" : "div",
    { class: "field", tabindex: isGroup && -1, oninput: () => complain("") },
    isGroup ? h("legend", {}, name) : h("label", { for: id }, name),
    hint && h("p", { class: "hint", id: `${id}-hint` }, hint),
    control,
    error,
  );
  const target = isGroup ? element : control;
  target.id = id;
  target.setAttribute("aria-describedby", hint ? `${id}-hint ${id}-error` : `${id}-error`);
  if (!isGroup) target.setAttribute("aria-required", Boolean(required));
  function complain(message) {
    error.textContent = message;
    target.setAttribute("aria-invalid", Boolean(message));
  }
  const made = {
    element,
    complain,
    read: () => read(made),
    find: () => made,
    save: () => control.value,
    restore: (saved) => (control.value = saved),
  };
  return made;
}

function choice(schema, place) {
  const values = schema.enum ?? ("const" in schema ? [schema.const] : [true, false]);
  const shown = (value) =>
    typeof value === "boolean" ? (value ? "Yes" : "No") : labelFor(textual(value));
  const select = h(
    "select",
    {},
    h("option", { value: "" }, "Choose…"),
    values.map((value) => {
      const selected = value === schema.default || values.length === 1;
      return h("option", { value: JSON.stringify(value), selected }, shown(value));
    }),
  );
  return frame(select, place, [schema.description], () => select.value || undefined);
}

const textual = (value) => (typeof value === "string" ? value : JSON.stringify(value));

function text(schema, place) {
  const { format } = schema;
  const input = format
    ? h("input", { type: format === "date" || format === "time" ? format : "text" })
    : h("textarea", { rows: 1 });
  input.value = schema.default ?? "";
  const hints = [schema.description, EXAMPLES[format] && `Such as ${EXAMPLES[format]}.`];
  return frame(input, place, hints, (made) => {
    if (input.validity.badInput) refuse(made, `Enter the whole ${format}.`);
    if (input.value) {
      checkSize(made, [...input.value].length, schema.minLength, schema.maxLength, "character");
      return JSON.stringify(input.value);
    }
    return schema.default && !format && !place.nullable ? '""' : undefined;
  });
}

function number(declared, place) {
  const schema = { ...declared.anyOf?.find(({ type }) => type === "number"), ...declared };
  const whole = schema.type === "integer";
  // As text, a Decimal keeps its every digit.
  const isDecimal = declared.anyOf?.some(({ type }) => type === "string");
  // Not type=number, which rounds, and whose value is empty for what it cannot read.
  const input = h("input", { type: "text", autocomplete: "off", class: "number" });
  // A phone's number pad has no minus sign.
  if ((schema.minimum ?? schema.exclusiveMinimum) >= 0)
    input.inputMode = whole ? "numeric" : "decimal";
  input.value = schema.default == null ? "" : textual(schema.default);
  const bounds = Object.entries(BOUNDS).filter(([name]) => name in schema);
  const range = bounds.map(([name, [words]]) => `${words} ${textual(schema[name])}`).join(" and ");
  return frame(input, place, [schema.description, range && `${humane(range)}.`], (made) => {
    const typed = input.value.trim().replace(/^(-?)0+(?=\d)/, "$1");
    if (!typed) return undefined;
    if (!(whole ? /^-?\d+$/ : /^-?\d+(\.\d+)?(e[-+]?\d+)?$/i).test(typed)) {
      refuse(made, whole ? "Enter a whole number, such as 12." : "Enter a number, such as 0.5.");
    }
    const breaks = ([name, [, holds]]) => !holds(Number(typed), Number(textual(schema[name])));
    if (bounds.some(breaks)) refuse(made, `It must be ${range}.`);
    return isDecimal ? JSON.stringify(typed) : typed;
  });
}

function json(schema, place) {
  const input = h("textarea", { rows: 3, class: "code", spellcheck: "false" });
  input.value = schema.default == null ? "" : JSON.stringify(schema.default);
  return frame(input, place, [schema.description, "As JSON."], (made) => {
    if (!input.value.trim()) return undefined;
    try {
      JSON.parse(input.value);
    } catch {
      refuse(made, 'This is not JSON. Text goes in quotes, such as "yes".');
    }
    return input.value;
  });
}

/** Reads every field, so that all of them complain at once. */
function readAll(fields) {
  let unfit;
  const texts = fields.map((each) => {
    try {
      return each.read();
    } catch (error) {
      if (!(error instanceof Unfit)) throw error;
      unfit = error;
    }
  });
  if (unfit) throw unfit;
  return texts;
}

function object(schema, place) {
  const members = new Map(
    Object.entries(schema.properties).map(([name, member]) => {
      const required = schema.required?.includes(name);
      const filled = schema.default ? { ...member, default: schema.default[name] } : member;
      return [name, field(filled, { ...place, label: member.title ?? humane(name), required })];
    }),
  );
  const body = h(
    "div",
    { class: "fields" },
    [...members.values()].map((each) => each.element),
  );
  const typed = () =>
    [...body.querySelectorAll("input, select, textarea")].map((c) => c.value).join();
  const untouched = typed();
  const made = frame(body, place, [schema.description], () => {
    if (!place.required && !schema.default && typed() === untouched) return undefined;
    const texts = readAll([...members.values()]);
    const pairs = [...members.keys()].map(
      (name, n) => texts[n] && `${JSON.stringify(name)}:${texts[n]}`,
    );
    return `{${pairs.filter(Boolean).join(",")}}`;
  });
  return {
    ...made,
    find: ([name, ...steps]) => members.get(name)?.find(steps) ?? made,
    save: () => [...members.values()].map((each) => each.save()),
    restore: (saved) => [...members.values()].forEach((each, n) => each.restore(saved[n])),
  };
}

function list(schema, place) {
  const items = [];
  const more = button("Add", () => add().querySelector("input, select, textarea, button").focus(), {
    "aria-label": `Add to ${place.label}`,
  });
  function add(initial) {
    const label = `${place.label} item`;
    const item = field({ ...schema.items, default: initial }, { ...place, label, required: true });
    const remove = () => {
      items.splice(items.indexOf(item), 1);
      row.remove();
      more.focus();
    };
    const row = h(
      "div",
      { class: "row" },
      item.element,
      button("Remove", remove, { class: "plain" }),
    );
    items.push(item);
    more.before(row);
    return row;
  }
  const made = frame(h("div", { class: "fields" }, more), place, [schema.description], () => {
    const leftOut = !items.length && !place.required && !schema.default?.length;
    if (leftOut) return undefined;
    const texts = readAll(items);
    checkSize(made, texts.length, schema.minItems, schema.maxItems, "item");
    return `[${texts.join(",")}]`;
  });
  for (const initial of schema.default ?? []) add(initial);
  function restore(saved) {
    for (const item of items.splice(0)) item.element.parentElement.remove();
    for (const each of saved) {
      add();
      items.at(-1).restore(each);
    }
  }
  return {
    ...made,
    find: ([index, ...steps]) => items[index]?.find(steps) ?? made,
    save: () => items.map((item) => item.save()),
    restore,
  };
}
