// One person's video frame, with their skeleton drawn over it.

import { AudioPlayer } from "./audio.js";
import { drawSkeleton, getBoundingBox, getBoxExtent, getPoint } from "./skeleton.js";
import { clamp, createElement, resetCanvas } from "./util.js";
import { VideoPlayer } from "./video.js";

const CROP_MARGIN = 0.3; // as a fraction of the person's extent

export class Pane {
  displayedRow = null;
  #imageCanvas = createElement("canvas", { className: "image" });
  #overlayCanvas = createElement("canvas", { className: "overlay" });
  #frameCounter = createElement("span");
  #statusText = createElement("p");
  #requestedRow = null; // null outside the track
  #cropBox = null; // the region of the frame that a close-up shows
  #transform = null; // from the frame's pixels to the canvas's
  #isPlaying = false;
  #resizeObserver = new ResizeObserver(() => this.redraw());

  // `options` is the page's object of toggles: crop, skeleton and audio.
  constructor(person, options) {
    Object.assign(this, { person, options });
    const title = createElement("h3", {}, person.name, this.#frameCounter);
    const children = [this.#imageCanvas, this.#overlayCanvas, title, this.#statusText];
    this.root = createElement("div", { className: "pane" }, ...children);
    const onStatusChange = () => this.#updateStatus();
    if (person.videoMode) {
      this.videoPlayer = new VideoPlayer(person, this.root, {
        onFrame: (image, row) => this.#drawFrame(image, row),
        onFailure: () => this.redraw(),
        onStatusChange,
      });
    }
    this.audioPlayer = new AudioPlayer(person, this.root, onStatusChange);
    person.onLandmarksLoaded = () => {
      const needsCrop = options.crop && !this.#cropBox && this.#getPersonBox();
      if (needsCrop) this.redraw();
      else this.drawOverlay();
    };
    this.#resizeObserver.observe(this.root);
  }

  get hasSeparateAudio() {
    const { audioMode } = this.person;
    return !!audioMode && (audioMode === "separate" || this.videoPlayer.isProxy);
  }

  get isLoading() {
    return this.#requestedRow !== null && !this.root.dataset.frame;
  }

  get isStalled() {
    return this.#requestedRow !== null && !!this.videoPlayer?.isStalled;
  }

  showTime(time) {
    this.#isPlaying = false;
    this.audioPlayer.pause();
    // Rounding may put the partner's simultaneous frame up to a millisecond later.
    const tolerance = Math.min(0.001, this.person.frameInterval / 8);
    this.#showRow(this.person.findRow(time + tolerance));
  }

  // Keep playing in sync with the shared `time`. Called on every animation frame.
  syncPlayback(time, speed, isAudioSource) {
    const row = this.person.findRow(time);
    this.#isPlaying = true;
    this.#requestedRow = row;
    const isAudible = isAudioSource && this.options.audio && row !== null;
    if (row === null) this.videoPlayer?.pause();
    else this.videoPlayer?.syncPlayback(time, row, speed, !isAudible || this.hasSeparateAudio);
    if (isAudible && this.hasSeparateAudio && !this.isStalled) this.audioPlayer.syncPlayback(time, speed);
    else this.audioPlayer.pause();
    this.#drawIfWithoutImage(row);
  }

  pause() {
    this.videoPlayer?.pause();
    this.audioPlayer.pause();
  }

  // Recompute the crop, and draw the frame again. During playback, the next frame does that.
  redraw() {
    this.#cropBox = null;
    if (!this.#isPlaying) this.#showRow(this.#requestedRow);
  }

  close() {
    this.#resizeObserver.disconnect();
    this.videoPlayer?.close();
    this.audioPlayer.close();
  }

  drawOverlay() {
    const context = resetCanvas(this.#overlayCanvas);
    const landmarks = this.#getLandmarks();
    if (landmarks && this.options.skeleton) {
      const { scale, left, top } = this.#transform;
      const [width, height] = this.person.size;
      context.save();
      context.beginPath();
      context.rect(left, top, width * scale, height * scale);
      if (this.videoPlayer) context.clip();
      drawSkeleton(context, landmarks, this.person.study, ([x, y]) => [left + x * scale, top + y * scale]);
      context.restore();
    }
    this.root.dataset.frame = landmarks ? this.person.frameNumbers[this.displayedRow] : "";
  }

  #getLandmarks() {
    return this.displayedRow === null ? null : this.person.getLandmarks(this.displayedRow);
  }

  #showRow(row) {
    this.#requestedRow = row;
    if (row === null) {
      this.videoPlayer?.pause();
    } else {
      this.person.getLandmarks(row); // so that they load in parallel with the image
      this.videoPlayer?.showRow(row);
    }
    this.#drawIfWithoutImage(row);
  }

  // Draw now if the video player will not call `onFrame` for `row`.
  #drawIfWithoutImage(row) {
    if (row === null || !this.videoPlayer || this.videoPlayer.isFrameUnavailable) this.#drawFrame(null, row);
  }

  // The image is copied to a canvas, so that it changes at the same instant as the skeleton.
  #drawFrame(image, row) {
    this.displayedRow = this.#requestedRow === null || row < 0 ? null : row;
    const context = resetCanvas(this.#imageCanvas);
    this.#transform = this.#fitToPane(this.#updateVisibleBox());
    if (image && this.displayedRow !== null) {
      const { scale, left, top } = this.#transform;
      const [width, height] = this.person.size;
      context.drawImage(image, left, top, width * scale, height * scale);
    }
    this.drawOverlay();
    this.#updateStatus();
  }

  #updateStatus() {
    const { videoPlayer, person, displayedRow } = this;
    const frameText = displayedRow === null ? "" : `frame ${person.frameNumbers[displayedRow]}`;
    this.#frameCounter.textContent = frameText + (videoPlayer?.isProxy ? " · proxy" : "");
    let status = videoPlayer?.error ?? "";
    if (this.audioPlayer.isLoading) status = "Extracting the audio…";
    if (videoPlayer?.isProxy && videoPlayer.isLoading) status = "Encoding a proxy…";
    if (this.#requestedRow === null) status = "No frame at this time";
    this.#statusText.textContent = status;
  }

  // Return the region of the frame to show. A crop stays fixed until the person's centre leaves it.
  #updateVisibleBox() {
    const [width, height] = this.person.size;
    const hasSize = width > 0 && height > 0;
    const frameBox = hasSize ? [0, 0, width, height] : [0, 0, 1280, 720];
    if (hasSize && !this.options.crop) return frameBox;
    const personBox = this.#getPersonBox();
    if (personBox && !(this.#cropBox && containsCentre(this.#cropBox, personBox))) this.#cropBox = personBox;
    return this.#cropBox ?? frameBox;
  }

  // Return the transform that centres `box`, shifted so that a video covers as much of the pane as it can.
  #fitToPane(box) {
    const paneSize = [this.root.clientWidth, this.root.clientHeight];
    const scale = Math.min(paneSize[0] / (box[2] - box[0]), paneSize[1] / (box[3] - box[1]));
    const [left, top] = paneSize.map((paneSide, axis) => {
      const centredOffset = (paneSide - scale * (box[axis] + box[axis + 2])) / 2;
      if (!this.videoPlayer) return centredOffset;
      const margin = paneSide - scale * this.person.size[axis];
      return margin > 0 ? margin / 2 : clamp(centredOffset, margin, 0);
    });
    return { scale, left, top };
  }

  // Return the padded box around the face, hands and upper body, or null without landmarks.
  #getPersonBox() {
    const landmarks = this.#getLandmarks();
    if (!landmarks) return null;
    const upperBody = this.person.study.upperBodyJoints.flatMap((joint) => getPoint(landmarks.body, joint));
    const box = getBoundingBox(landmarks.face, landmarks.left_hand, landmarks.right_hand, upperBody);
    if (!box) return null;
    const margin = CROP_MARGIN * Math.max(getBoxExtent(box), 1);
    return [box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin];
  }
}

function containsCentre([x0, y0, x1, y1], box) {
  const [x, y] = [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2];
  return x >= x0 && x <= x1 && y >= y0 && y <= y1;
}
