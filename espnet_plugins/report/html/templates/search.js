// In scripts that have no spaces between words, each character is indexed as a word.
const UNSPACED_CHARACTER = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}]/gu;
// A caption of the same sound may lack these: "a dog is barking" and "dogs bark".
const STOP_WORDS = new Set(["a", "an", "and", "are", "is", "the", "was", "were"]);

// Returns the words of `text` in lowercase, separated by single spaces.
function normalizeText(text) {
  // Fast path for ASCII: Unicode property classes are several times slower.
  if (/^[ -~]*$/.test(text)) return text.toLowerCase().replace(/[^a-z0-9]{2,}|[^a-z0-9 ]/g, " ").trim();
  return text.normalize("NFKC").toLowerCase().replace(UNSPACED_CHARACTER, " $& ").replace(/[^\p{L}\p{M}\p{N}]+/gu, " ").trim();
}

// Returns the stems of the words in a normalized text. The # keeps them from matching a prefix.
function formatStems(words) {
  return ` #${words.split(" ").map(getStem).join(" #")} `;
}

// Joins `texts` and their stems with a separator, so that a phrase cannot match across two of them.
function buildSearchText(texts) {
  return texts.map(normalizeText).map((words) => ` ${words} |${formatStems(words)}`).join("|");
}

// Also splits a name at case and digit boundaries, so that "rain" matches HeavyRain2.wav.
function buildNameSearchText(name) {
  return buildSearchText([name, name.replace(/(\p{Ll})(\p{Lu}|\d)|(\d)(\p{L})/gu, "$1$3 $2$4")]);
}

// Returns the terms of a query. Each is a list of substrings, one of which a search text must
// contain. An unquoted word matches as a prefix or by its stem. A quoted phrase matches complete
// words, once its closing quote has been typed.
function parseQuery(query) {
  const matches = query.replace(/[“”„«»]/g, '"').matchAll(/"([^"]*)("?)|[^\s",;，、]+/g);
  const terms = [];
  const stopWordTerms = [];
  for (const [word, phrase, closingQuote] of matches) {
    const words = normalizeText(phrase ?? word);
    if (!words) continue;
    if (phrase !== undefined) terms.push([` ${words}${closingQuote ? " " : ""}`]);
    else if (STOP_WORDS.has(words)) stopWordTerms.push([` ${words}`]);
    else terms.push([` ${words}`, formatStems(words)]);
  }
  return terms.length ? terms : stopWordTerms;
}

// Sets `searchTexts` on a clip and on its segments: one text per option of the #field menu.
function indexClip(clip) {
  if (clip.searchTexts) return;
  const name = buildNameSearchText(clip.name);
  const references = buildSearchText(clip.references);
  const buildSearchTexts = (entries) => {
    const captions = buildSearchText(entries.map(({ text }) => text));
    const tags = buildSearchText(entries.flatMap((entry) => entry.tags ?? []).map(([label]) => label));
    return { name, captions, tags, references, all: `${name}|${captions}|${tags}|${references}` };
  };
  clip.searchTexts = buildSearchTexts(clip.captions);
  for (const segment of clip.segments) segment.searchTexts = buildSearchTexts([segment]);
}

// Returns a predicate of whether a clip or a segment matches every one of `terms` in `field`.
function createMatcher(terms, field) {
  return ({ searchTexts }) => terms.every((term) => term.some((substring) => searchTexts[field].includes(substring)));
}
