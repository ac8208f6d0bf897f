// Finds the preview files, and loads audio so that the browser can seek in it.
const MAX_EAGER_DOWNLOAD_BYTES = 1e6; // about three minutes of audio

const documentParsed = new Promise((resolve) => document.addEventListener("DOMContentLoaded", resolve));
const showMissingPreviewsAlert = () => (getElement("missing-previews").hidden = false);
documentParsed.then(() => {
  if (!getElement("end-of-file")) showMissingPreviewsAlert();
});

// Returns the URL of a preview, which is either in the assets directory or embedded in the page.
async function getPreviewUrl(fileName) {
  if (pageData.assetsDirectory) return `${encodeURIComponent(pageData.assetsDirectory)}/${fileName}`;
  await documentParsed;
  // In a truncated page, the last embedded file may be incomplete. An empty data URL triggers the
  // same error event as a missing file.
  const container = getElement(fileName);
  if (!container?.nextElementSibling) return "data:,";
  const type = fileName.endsWith(".mp3") ? "audio/mpeg" : "image/jpeg";
  container.objectUrl ??= URL.createObjectURL(new Blob([...container.children].map(decodeBase64), { type }));
  return container.objectUrl;
}

function decodeBase64(chunkElement) {
  const binaryString = atob(chunkElement.textContent);
  const bytes = new Uint8Array(binaryString.length);
  for (let index = 0; index < binaryString.length; index++) bytes[index] = binaryString.charCodeAt(index);
  return bytes;
}

// A browser can seek in a served file only if the server accepts Range requests, which
// `python -m http.server` does not. Returns the size of a file that must be downloaded, or else 0.
async function getRequiredDownloadBytes(url) {
  if (!pageData.assetsDirectory || !location.protocol.startsWith("http")) return 0;
  const response = await fetch(url, { method: "HEAD", cache: "no-store" }).catch(() => null);
  if (!response?.ok || response.headers.get("Accept-Ranges") === "bytes") return 0;
  return Number(response.headers.get("Content-Length") ?? Infinity);
}

// A long file is downloaded only when it is played, and is kept until another one is.
let longDownloadController;

// Manages the source of an audio element. `onDownload` gets true and then false for a long file.
function createAudioLoader(audio, fileName, onDownload) {
  const releaseController = new AbortController();
  let url;
  let isLong = false;
  let attachPromise;
  let longDownloadPromise;

  // If the download fails, the element gets `url`, so that its error event reports the failure.
  async function downloadAudio(signal) {
    const blob = await fetch(url, { signal }).then((response) => response.blob()).catch(() => null);
    if (signal.aborted) return;
    const source = blob ? URL.createObjectURL(blob) : url;
    signal.addEventListener("abort", () => URL.revokeObjectURL(source));
    Object.assign(audio, { preload: "metadata", src: source });
  }

  // The play button then works, but the element holds none of the browser's six connections.
  function deferLongDownload() {
    longDownloadPromise = undefined;
    if (!releaseController.signal.aborted) Object.assign(audio, { preload: "none", src: url });
  }

  async function downloadLongAudio() {
    longDownloadController?.abort();
    longDownloadController = new AbortController();
    const signal = AbortSignal.any([longDownloadController.signal, releaseController.signal]);
    longDownloadController.signal.onabort = deferLongDownload;
    onDownload(true);
    await downloadAudio(signal);
    onDownload(false);
  }

  async function attachSource() {
    url = await getPreviewUrl(fileName);
    const downloadBytes = await getRequiredDownloadBytes(url);
    if (releaseController.signal.aborted) return;
    audio.controls = true;
    isLong = downloadBytes > MAX_EAGER_DOWNLOAD_BYTES;
    if (isLong) deferLongDownload();
    else if (downloadBytes) await downloadAudio(releaseController.signal);
    else audio.src = url;
  }

  const attach = () => (attachPromise ??= attachSource());
  return {
    attach,
    isDeferred: () => isLong && audio.preload === "none",
    // Resolves once the duration is known and the element can seek.
    async load() {
      await attach();
      if (isLong) await (longDownloadPromise ??= downloadLongAudio());
      if (audio.readyState) return;
      await new Promise((resolve) => audio.addEventListener("loadedmetadata", resolve, { once: true }));
    },
    release() {
      releaseController.abort();
      audio.removeAttribute("src");
      if (audio.controls) audio.load(); // frees the decoder
    },
  };
}
