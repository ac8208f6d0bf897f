// Reduces English inflections to a common stem, so that "barks" matches "barking". Derivational
// suffixes are kept: removing them would also merge unrelated words.
const BASE_FORMS = new Map(Object.entries({
  blew: "blow", blown: "blow", broke: "break", broken: "break", buses: "bus", children: "child",
  driven: "drive", drove: "drive", feet: "foot", fell: "fall", flew: "fly", geese: "goose",
  knives: "knife", men: "man", mice: "mouse", ran: "run", rang: "ring", rung: "ring", sang: "sing",
  shaken: "shake", shook: "shake", spoke: "speak", spoken: "speak", struck: "strike", sung: "sing",
  teeth: "tooth", threw: "throw", thrown: "throw", torn: "tear", wolves: "wolf", women: "woman",
}));
// After one syllable that ends in one consonant, a silent e makes another word: "tap" and "tape".
const SHORT_SYLLABLE = /^[^aeiouy]*[aeiouy][^aeiouwxy]$/;
const stemCache = new Map();

function computeStem(word) {
  const singular = (BASE_FORMS.get(word) ?? word).replace(/(..[^su])s$/, "$1");
  const hasSuffix = /[aeiouy].*(ing|ed|e)$/.test(singular) && !/eed?$/.test(singular);
  const stem = hasSuffix ? singular.replace(/(ing|ed|e)$/, "") : singular;
  if (hasSuffix && SHORT_SYLLABLE.test(stem)) return `${stem}e`;
  // "humming" doubles a consonant, and "cries" replaces a y.
  return stem.replace(/([b-df-hj-np-tv-z])\1$/, "$1").replace(/y$/, "i");
}

// Returns the stem of a lowercase word, which need not be a word itself.
function getStem(word) {
  if (!stemCache.has(word)) stemCache.set(word, computeStem(word));
  return stemCache.get(word);
}
