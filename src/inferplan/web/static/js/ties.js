// Fields whose values go with another field's, and what becomes of them when that one is changed.

export const CUSTOM = /custom$/i;

/**
 * Clears the settings that held only for what the field `name` was, and returns a sentence that says so.
 * A compared deployment's fields end in its number, and only those go with each other.
 */
export function letGo(form, rows, name) {
  const [, key, suffix] = (["config", "command"].includes(name) ? "model" : (name ?? "")).match(/^([^.]*)(.*)$/);
  const values = form.values();
  const isTied = (row) => row.holds_for.includes(key) && !(row.group === "hardware" && CUSTOM.test(values[name]));
  const tied = rows.filter(isTied).map((row) => row.key + suffix);
  const cleared = tied.filter((each) => values[each]);
  form.set(Object.fromEntries(cleared.map((each) => [each, ""])));
  const list = cleared.map((each) => `“${form.labelOf(each)}” = ${values[each]}`).join(", ");
  return list && `Cleared along with the ${key}: ${list}. Going back undoes it.`;
}

/** Fields that have their own values in each of a form's modes, such as the lengths with and without a preset. */
export class Modes {
  #kept;
  #mode = null;

  /** `of(read)` gives the mode from the fields, and `opening` has each mode's first values. */
  constructor(form, { of, opening }) {
    Object.assign(this, { form, of });
    this.#kept = { ...opening };
  }

  #read = (name) => this.form.element.elements[name].value;

  /** Remembers the values of the mode that the form is in. */
  note() {
    this.#mode = this.of(this.#read);
    const names = Object.keys(this.#kept[this.#mode]);
    this.#kept[this.#mode] = Object.fromEntries(names.map((name) => [name, this.#read(name)]));
  }

  /** If an edit has changed the mode, brings back what that one last had. */
  follow() {
    const mode = this.of(this.#read);
    if (mode !== this.#mode) this.form.set(this.#kept[mode]);
  }
}
