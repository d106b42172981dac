// Plays a person's audio from a separate file, for a proxy or a codec that browsers lack.

import { createElement, disposeMedia, sendRequest, showMessage, startPlayback } from "./util.js";

// In seconds. A drift between these two is corrected through the playback rate, a larger one by a seek.
const MIN_DRIFT = 0.05;
const MAX_DRIFT = 0.3;

export class AudioPlayer {
  #audio = null;

  constructor(person, parent, onStatusChange) {
    Object.assign(this, { person, parent, onStatusChange });
  }

  get isLoading() {
    return this.#audio?.readyState === HTMLMediaElement.HAVE_NOTHING && !this.#audio.error;
  }

  // The server extracts the file at the first request.
  load() {
    if (this.#audio) return;
    const src = `${this.person.url}/audio`;
    this.#audio = createElement("audio", { src, preload: "auto" });
    this.#audio.onloadedmetadata = () => this.onStatusChange();
    this.#audio.onerror = async () => {
      this.onStatusChange();
      // A media element does not expose the response's body, so the request is repeated.
      const browserCause = `The browser reports: ${this.#audio.error?.message}`;
      const cause = await sendRequest(src).then(() => browserCause, (error) => error.message);
      showMessage(`Cannot play the audio. ${cause}`);
    };
    this.parent.append(this.#audio);
    this.onStatusChange();
  }

  // Keep playing in sync with the shared `time`. Called on every animation frame.
  syncPlayback(time, speed) {
    this.load();
    const audio = this.#audio;
    const sourceTime = this.person.toSourceTime(time);
    if (!audio.readyState || audio.seeking) return;
    if (sourceTime >= audio.duration) return this.pause();
    const drift = sourceTime - audio.currentTime;
    if (audio.paused || Math.abs(drift) > MAX_DRIFT * Math.max(speed, 1)) audio.currentTime = sourceTime;
    const correction = Math.abs(drift) > MIN_DRIFT ? Math.sign(drift) / 8 : 0;
    const rate = (speed / this.person.timeScale) * (1 + correction);
    if (audio.playbackRate !== rate) audio.playbackRate = rate;
    if (audio.paused) startPlayback(audio);
  }

  pause() {
    this.#audio?.pause();
  }

  close() {
    if (this.#audio) disposeMedia(this.#audio);
  }
}
