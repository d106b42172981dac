// Seeks and plays a person's video: the original file, or the chunks of its proxy.
//
// Each image is reported with the row that its own timestamp gives, so that the skeleton is
// always drawn for the frame that is displayed.

import { clamp, createElement, disposeMedia, findFloorIndex, sendRequest, startPlayback } from "./util.js";

const { HAVE_NOTHING, HAVE_CURRENT_DATA } = HTMLMediaElement;
const MAX_OPEN_CHUNKS = 5;
const MAX_CACHED_FRAMES = 12;
const MAX_CACHED_FRAME_SIDE = 1920; // pixels
const PREFETCH_OFFSETS = [0, 1, 2, 3, -1]; // rows, in the direction of the last step
const SEEK_TIMEOUT_MS = 1000;
// In seconds. A drift between these two is corrected through the playback rate, a larger one by a seek.
const MIN_DRIFT = 0.03;
const MAX_DRIFT = 0.3;

export class VideoPlayer {
  error = "";
  #videos = new Map(); // elements by chunk index, the least recently used first. An original is chunk 0.
  #activeVideo = null;
  #frameCache = new Map(); // by requested row. Prefetched, since every seek decodes from a key frame.
  #requestedRow = null; // null during playback
  #seekingRow = null;
  #direction = 1;
  #seekTimer = 0;

  // `callbacks` has onFrame(image, row), onStatusChange() and onFailure().
  constructor(person, parent, callbacks) {
    Object.assign(this, { person, parent }, callbacks);
    this.isProxy = person.videoMode === "proxy" || person.study.alwaysProxy;
  }

  get isLoading() {
    const isCached = this.#frameCache.has(this.#requestedRow);
    return !this.error && !isCached && this.#activeVideo?.readyState === HAVE_NOTHING;
  }

  get isFrameUnavailable() {
    return !!this.error && !this.#frameCache.has(this.#requestedRow);
  }

  get isStalled() {
    const video = this.#activeVideo;
    if (this.error || !video || video.ended) return false;
    return video.seeking || video.readyState < HAVE_CURRENT_DATA;
  }

  showRow(row) {
    this.pause();
    if (this.#requestedRow !== null && row !== this.#requestedRow) {
      this.#direction = Math.sign(row - this.#requestedRow);
    }
    this.#requestedRow = row;
    if (this.#frameCache.has(row)) this.#emitCachedFrame(row);
    this.#startNextSeek();
  }

  // Keep playing in sync with the shared `time`, which lies in `row`. Called on every animation frame.
  syncPlayback(time, row, speed, muted) {
    const { person } = this;
    const video = this.#activateVideo(row);
    if (video.error) this.#requestedRow = null;
    if (video.error || !video.readyState) return;

    const rowStart = person.getRowTime(row);
    const fraction = (time - rowStart) / (person.getRowTime(row + 1) - rowStart);
    const drift = this.#getMediaTime(row, fraction) - video.currentTime;
    const wasPaused = this.#requestedRow !== null;
    const isDriftLarge = !video.seeking && Math.abs(drift) > MAX_DRIFT * Math.max(speed, 1);
    if (wasPaused || isDriftLarge) video.currentTime += drift;
    this.#requestedRow = this.#seekingRow = null;
    if (video.seeking) return;

    const proxyFactor = this.isProxy ? 1 / (person.frameInterval * person.study.proxyFrameRate) : 1;
    const correction = Math.abs(drift) > MIN_DRIFT ? Math.sign(drift) / 8 : 0;
    // Browsers reject rates outside this range.
    const rate = clamp((speed / person.timeScale) * proxyFactor * (1 + correction), 0.07, 16);
    if (video.playbackRate !== rate) video.playbackRate = rate;
    video.muted = muted;
    if (video.paused && !video.ended) startPlayback(video);
    this.#preloadChunks(row, [1, 2]);
  }

  pause() {
    const video = this.#activeVideo;
    if (!video || video.paused) return;
    video.pause();
    video.presentedRow = null; // one more frame may still be presented
  }

  close() {
    for (const chunkIndex of this.#videos.keys()) this.#closeChunk(chunkIndex);
    this.#activeVideo = this.#seekingRow = null;
  }

  #emitCachedFrame(row) {
    const { canvas, actualRow } = this.#frameCache.get(row);
    this.onFrame(canvas, actualRow);
  }

  // Only one seek runs at a time. Of the rows requested meanwhile, only the last is used.
  #startNextSeek() {
    if (this.#requestedRow === null || this.#seekingRow !== null) return;
    const candidates = PREFETCH_OFFSETS.map((offset) => this.#requestedRow + offset * this.#direction);
    const row = candidates.find((row) => row >= 0 && row < this.person.rowCount && !this.#frameCache.has(row));
    if (row === undefined) return this.#preloadChunks(this.#requestedRow, [this.#direction, -this.#direction]);
    const video = this.#activateVideo(row);
    if (video.error) return;
    this.#seekingRow = row;
    if (video.readyState) video.currentTime = this.#getMediaTime(row, 0.5);
  }

  // Complete the seek if the video has reached its row. After a timeout any frame is accepted,
  // and reported under its actual row.
  #tryCompleteSeek(video, hasTimedOut = false) {
    if (video !== this.#activeVideo || this.#seekingRow === null || video.seeking) return;
    this.#withCurrentFrame(video, (image, actualRow) => {
      if (actualRow !== this.#seekingRow && !hasTimedOut) return;
      clearTimeout(this.#seekTimer);
      this.#cacheFrame(video, image, actualRow ?? this.#seekingRow);
      this.#seekingRow = null;
      this.#startNextSeek();
    });
  }

  // Cache and emit the result of a seek, and evict the frames farthest from the requested row.
  #cacheFrame(video, image, actualRow) {
    const scale = Math.min(1, MAX_CACHED_FRAME_SIDE / Math.max(video.videoWidth, video.videoHeight));
    const canvas = new OffscreenCanvas(video.videoWidth * scale, video.videoHeight * scale);
    canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
    const [row, requestedRow] = [this.#seekingRow, this.#requestedRow];
    this.#frameCache.set(row, { canvas, actualRow });
    if (row === requestedRow || !this.#frameCache.has(requestedRow)) this.#emitCachedFrame(row);

    const getDistance = (cachedRow) => Math.abs(cachedRow - requestedRow);
    const cachedRows = [...this.#frameCache.keys()].sort((a, b) => getDistance(a) - getDistance(b));
    for (const cachedRow of cachedRows.slice(MAX_CACHED_FRAMES)) this.#frameCache.delete(cachedRow);
  }

  // Call `callback(image, row)` with the video's current frame, if it has one.
  //
  // Under load, a video's image and its last reported time may differ. A VideoFrame has both
  // consistently, but is upright only in browsers that support its `rotation`.
  #withCurrentFrame(video, callback) {
    if (video.readyState < HAVE_CURRENT_DATA) return;
    if (!("rotation" in (window.VideoFrame?.prototype ?? {}))) return callback(video, video.presentedRow);
    let frame;
    try {
      frame = new VideoFrame(video);
    } catch (error) {
      // Chromium may fire `seeked` before it has a frame. Its presentation, or the timeout, retries.
      if (error.name === "InvalidStateError") return;
      throw error;
    }
    callback(frame, this.#findRow(video.chunkIndex, frame.timestamp / 1e6));
    frame.close();
  }

  #getChunkIndex(row) {
    return this.isProxy ? Math.floor(this.person.frameNumbers[row] / this.person.study.proxyChunkFrames) : 0;
  }

  // Return the video element's time at `fraction` of the way through `row`.
  #getMediaTime(row, fraction) {
    const { frameNumbers, sourceTimes, frameInterval, study } = this.person;
    if (this.isProxy) return ((frameNumbers[row] % study.proxyChunkFrames) + fraction) / study.proxyFrameRate;
    const hasNextFrame = frameNumbers[row + 1] === frameNumbers[row] + 1;
    const duration = hasNextFrame ? sourceTimes[row + 1] - sourceTimes[row] : frameInterval / 2;
    return sourceTimes[row] + fraction * duration;
  }

  // The inverse of `#getMediaTime`, with a tolerance for the browser's rounding.
  #findRow(chunkIndex, mediaTime) {
    const { frameNumbers, sourceTimes, study } = this.person;
    if (!this.isProxy) return findFloorIndex(sourceTimes, mediaTime + 0.0005);
    const frameInChunk = Math.floor(mediaTime * study.proxyFrameRate + 0.05);
    return findFloorIndex(frameNumbers, chunkIndex * study.proxyChunkFrames + frameInChunk);
  }

  // Make the element that contains `row` the active one, and return it.
  #activateVideo(row) {
    const video = this.#openChunk(this.#getChunkIndex(row));
    if (video !== this.#activeVideo) {
      this.pause();
      this.#activeVideo = video;
      this.error = "";
      if (video.error) this.#handleFailure(video);
      this.onStatusChange();
    }
    return video;
  }

  // One at a time, to leave the browser's few connections free for edits.
  #preloadChunks(row, chunkOffsets) {
    const [firstChunk, lastChunk] = [this.#getChunkIndex(0), this.#getChunkIndex(this.person.rowCount - 1)];
    for (const offset of chunkOffsets) {
      const chunkIndex = this.#getChunkIndex(row) + offset;
      if (chunkIndex < firstChunk || chunkIndex > lastChunk) continue;
      if (this.#openChunk(chunkIndex).readyState === HAVE_NOTHING) return;
    }
  }

  #openChunk(chunkIndex) {
    const video = this.#videos.get(chunkIndex) ?? this.#createVideo(chunkIndex);
    this.#videos.delete(chunkIndex); // so that it is inserted last
    this.#videos.set(chunkIndex, video);
    if (this.#videos.size > MAX_OPEN_CHUNKS) {
      const oldest = [...this.#videos.values()].find((candidate) => candidate !== this.#activeVideo);
      this.#closeChunk(oldest.chunkIndex);
    }
    return video;
  }

  #closeChunk(chunkIndex) {
    disposeMedia(this.#videos.get(chunkIndex));
    this.#videos.delete(chunkIndex);
  }

  #createVideo(chunkIndex) {
    const src = `${this.person.url}/${this.isProxy ? `proxy/${chunkIndex}` : "original"}`;
    const video = createElement("video", { src, chunkIndex, muted: true, playsInline: true, preload: "auto" });
    const onPresented = (_, { mediaTime }) => {
      video.requestVideoFrameCallback(onPresented);
      video.presentedRow = this.#findRow(chunkIndex, mediaTime);
      if (this.#requestedRow !== null) this.#tryCompleteSeek(video);
      else if (video === this.#activeVideo) this.#withCurrentFrame(video, this.onFrame);
    };
    video.requestVideoFrameCallback(onPresented);
    video.onseeking = () => {
      if (video === this.#activeVideo) clearTimeout(this.#seekTimer);
    };
    video.onseeked = () => {
      if (video !== this.#activeVideo) return;
      this.#seekTimer = setTimeout(() => this.#tryCompleteSeek(video, true), SEEK_TIMEOUT_MS);
      this.#tryCompleteSeek(video); // a seek that ends on the current frame presents no new one
    };
    video.onerror = () => this.#handleFailure(video);
    video.onloadedmetadata = () => {
      // A browser that lacks the video codec loads the audio alone, without an error.
      if (!video.videoWidth) return this.#handleFailure(video);
      if (video === this.#activeVideo) this.#seekingRow = null;
      this.#startNextSeek();
      this.onStatusChange();
    };
    this.parent.prepend(video);
    return video;
  }

  // Fall back from the original to the proxy, or find out why the proxy failed.
  async #handleFailure(video) {
    if (video !== this.#activeVideo) return;
    if (this.isProxy) {
      // A media element does not expose the response's body, so the request is repeated.
      const cause = await sendRequest(video.src).then(
        () => "This browser cannot play H.264 video.",
        (error) => error.message,
      );
      if (video === this.#activeVideo) {
        this.error = cause;
        this.#seekingRow = null;
      }
    } else {
      this.close();
      this.isProxy = true;
    }
    this.onFailure();
  }
}
