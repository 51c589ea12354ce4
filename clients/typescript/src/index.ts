export { Client } from "./client/client.js";
export type {
  CallOptions,
  EventOptions,
  OutputEvent,
  OutputOptions,
  PagedRead,
  UserExportLine,
} from "./client/client.js";
export type { ClientOptions, Role } from "./client/options.js";
export type { SubscribeOptions, Subscription } from "./client/subscription.js";
export type { EnvironmentOptions } from "./environment.js";
export { Refusal, SetupError } from "./errors.js";
export type { RefusalCode } from "./errors.js";
export type * from "./generated/types.js";
export { HandoffInDoubt } from "./portal/handoff.js";
export type { Handoff, Work } from "./portal/handoff.js";
export { PortalKit } from "./portal/kit.js";
export type { KitOptions } from "./portal/kit.js";
export type { Logger } from "./portal/log.js";
export type { NativeStatus } from "./portal/observer.js";
export type { Task } from "./portal/task.js";
export type { Clearance, PageCounts } from "./portal/validation-gate.js";
