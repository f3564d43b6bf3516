// The last message of each topic, within a bound on memory.

export const maxTopics = 5000;
const maxCharacters = 8_000_000;

export class TopicStore {
  // From the topic that has been quiet for longest to the latest.
  #entries = new Map();
  #characters = 0;

  /** Whether a topic has been forgotten to make room. */
  overflowed = false;

  get size() {
    return this.#entries.size;
  }

  /** Returns {last, retained, count}, where last and retained are messages or undefined. */
  get(topic) {
    return this.#entries.get(topic);
  }

  addLive(message) {
    const entry = this.get(message.topic);
    let retained = entry?.retained;
    if (message.retain) retained = message.payload_bytes > 0 ? message : undefined;
    this.#set(message.topic, { last: message, retained, count: (entry?.count ?? 0) + 1 });
  }

  setRetained(topic, retained) {
    const entry = { count: 0, ...this.get(topic), retained };
    if (entry.last || retained) this.#set(topic, entry);
    else this.#delete(topic);
  }

  /** Forgets which values are retained, before they are read afresh. */
  forgetRetained() {
    for (const [topic, entry] of [...this.#entries]) {
      if (entry.retained) this.setRetained(topic, undefined);
    }
  }

  #set(topic, entry) {
    this.#delete(topic);
    entry.characters = JSON.stringify([entry.last, entry.retained]).length;
    this.#characters += entry.characters;
    this.#entries.set(topic, entry);
    while (this.size > maxTopics || this.#characters > maxCharacters) {
      this.#delete(this.#entries.keys().next().value);
      this.overflowed = true;
    }
  }

  #delete(topic) {
    this.#characters -= this.get(topic)?.characters ?? 0;
    this.#entries.delete(topic);
  }

  topics() {
    return [...this.#entries.keys()];
  }
}
