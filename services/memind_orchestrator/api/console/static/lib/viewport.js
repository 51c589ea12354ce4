// Zooms and pans a drawing inside its box, by mouse, touch and keyboard.

const MAX_SCALE = 2.5;
const PADDING = 12;
const ZOOM_STEP = 1.5;
const PAN_STEP = 60;
const DRAG_THRESHOLD = 5;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class Viewport {
  #box;
  #drawing;
  #size;
  #scale = 0; // anything up to the scale that fits means "fit", whatever the box's size becomes
  #centre = [0, 0];
  #pointers = new Map();
  #travelled = 0;

  /** `drawing` is an `svg` that fills `box`, and `size` is the width and height of what it draws. */
  constructor(box, drawing, size, signal) {
    [this.#box, this.#drawing, this.#size] = [box, drawing, size];
    const on = (type, handler, options) => box.addEventListener(type, handler.bind(this), options);
    on("pointerdown", this.#press);
    on("pointermove", this.#drag);
    for (const type of ["pointerup", "pointercancel"]) on(type, ({ pointerId }) => this.#pointers.delete(pointerId));
    on("click", (event) => this.#travelled > DRAG_THRESHOLD && event.stopPropagation(), { capture: true });
    on("wheel", this.#wheel, { passive: false });
    on("keydown", this.#key);
    const resizes = new ResizeObserver(() => this.#show());
    resizes.observe(box);
    signal.addEventListener("abort", () => resizes.disconnect());
    this.#show();
  }

  fit = () => this.#show(0);
  zoomIn = () => this.#zoom(ZOOM_STEP);
  zoomOut = () => this.#zoom(1 / ZOOM_STEP);

  /** Centres a point of the drawing, at a scale at which text can be read. */
  reveal(point) {
    this.#show(Math.max(this.#scale, 1), point);
  }

  get #boxSize() {
    return [this.#box.clientWidth, this.#box.clientHeight];
  }

  get #fittingScale() {
    const room = this.#boxSize.map((length, axis) => Math.max(length - 2 * PADDING, 1) / this.#size[axis]);
    return Math.min(...room, 1);
  }

  get #shownScale() {
    return Math.max(this.#scale, this.#fittingScale);
  }

  #show(scale = this.#scale, centre = this.#centre) {
    this.#scale = scale > this.#fittingScale * 1.001 ? Math.min(scale, MAX_SCALE) : 0;
    const seen = this.#boxSize.map((length) => length / this.#shownScale);
    this.#centre = centre.map((value, axis) => {
      const slack = Math.max((this.#size[axis] - seen[axis]) / 2 + PADDING / this.#shownScale, 0);
      return clamp(value, this.#size[axis] / 2 - slack, this.#size[axis] / 2 + slack);
    });
    const corner = this.#centre.map((value, axis) => value - seen[axis] / 2);
    this.#drawing.setAttribute("viewBox", [...corner, ...seen].join(" "));
    this.#box.classList.toggle("zoomed", this.#scale > 0);
  }

  /** The point under `anchor`, which is in the window's coordinates, stays where it is. */
  #zoom(factor, anchor) {
    const { left, top, width, height } = this.#box.getBoundingClientRect();
    const offset = anchor ? [anchor[0] - left - width / 2, anchor[1] - top - height / 2] : [0, 0];
    const [before, after] = [this.#shownScale, clamp(this.#shownScale * factor, this.#fittingScale, MAX_SCALE)];
    this.#show(
      after,
      this.#centre.map((value, axis) => value + offset[axis] / before - offset[axis] / after),
    );
  }

  #pan(...pixels) {
    this.#show(
      this.#scale,
      this.#centre.map((value, axis) => value + pixels[axis] / this.#shownScale),
    );
  }

  #press({ button, pointerId, clientX, clientY }) {
    if (button !== 0) return;
    if (!this.#pointers.size) this.#travelled = 0;
    this.#pointers.set(pointerId, [clientX, clientY]);
  }

  #drag({ pointerId, buttons, clientX, clientY }) {
    if (!buttons) this.#pointers.delete(pointerId); // it was released outside the box
    const [before, now] = [this.#pointers.get(pointerId), [clientX, clientY]];
    if (!before) return;
    this.#pointers.set(pointerId, now);
    const distance = (one, other) => Math.hypot(one[0] - other[0], one[1] - other[1]);
    this.#travelled += distance(before, now);
    if (this.#travelled > DRAG_THRESHOLD) this.#box.setPointerCapture(pointerId);
    const otherFinger = [...this.#pointers.values()].find((point) => point !== now);
    if (otherFinger) this.#zoom(distance(now, otherFinger) / (distance(before, otherFinger) || 1), otherFinger);
    else this.#pan(before[0] - now[0], before[1] - now[1]);
  }

  /** A plain wheel scrolls the page. Browsers report a pinch on a touchpad as the wheel with Ctrl. */
  #wheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    this.#zoom(Math.exp(clamp(-event.deltaY, -40, 40) / 100), [event.clientX, event.clientY]);
  }

  #key(event) {
    const pan = (x, y) => this.#scale > 0 && (() => this.#pan(x * PAN_STEP, y * PAN_STEP));
    const action = {
      "+": this.zoomIn,
      "=": this.zoomIn,
      "-": this.zoomOut,
      0: this.fit,
      ArrowLeft: pan(-1, 0),
      ArrowRight: pan(1, 0),
      ArrowUp: pan(0, -1),
      ArrowDown: pan(0, 1),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }
}
