// The requests that the engine answers, as ../src/debugger.rs takes them, and the JSON of its answers.

import type { Page, Query } from "../views/warps";

/** What moves the session or changes its settings. */
export type Action =
  | { kind: "type" | "command"; line: string }
  | { kind: "visit"; position: string; frame?: number }
  | { kind: "seek"; step: number }
  | { kind: "nextLane" | "nextWarp"; backward: boolean };

export interface Outcome {
  text: string;
  error: string | null;
  prompt: string;
}

/** A piece of a line of source. */
export interface Piece {
  text: string;
  colour?: string;
}

export interface Place {
  path: string | null;
  line: number | null;
  address: string;
}

export interface Breakpoint {
  number: number;
  what: string;
  condition: string | null;
  enabled: boolean;
  hits: number;
  places: Place[];
}

export interface Variable {
  name: string;
  /** A large object has a cell only for the focused lane. */
  large: boolean;
  /** So has a variable that belongs to the whole block. */
  common: boolean;
  cells: { lane: number; text: string; changed: boolean; missing: boolean }[];
}

export interface State {
  position: string;
  launch: number;
  thread: string;
  /** A CPU thread has none. */
  coordinates: string | null;
  lane: number;
  lanes: number[];
  active: number[];
  frame: number;
  function: string;
  stack: { function: string; file: string | null; line: number | null; is_own: boolean }[];
  /** Where the selected frame stands. */
  place: Place;
  /** Where the warp's lanes stand. */
  others: Place[];
  breakpoints: Breakpoint[];
  locals: Variable[];
  tensors: string[];
}

export interface Finding {
  kind: string;
  what: string;
  location: string;
  line: number;
  excerpt: { line: number; pieces: Piece[] }[];
  launch: number | null;
  witnesses: { action: string; location: string; thread: string; position: string }[];
  notes: string[];
  count: number;
}

export interface Checked {
  findings: Finding[];
  /** The lines with which `gtrace check` ends. */
  verdict: string[];
}

/** What `gtrace report` puts in the page beside the trace. */
export interface Opening {
  position: string | null;
  checked: Checked;
}

/** For each lane, the percentage that it executes of each of some equal parts of the steps from `first` to `end`. */
export interface Activity {
  first: number;
  end: number;
  now: number;
  /** Each percentage is a character, counted from the space. */
  lanes: string[];
}

export interface HeatCell {
  label: string;
  text: string;
  expression: string | null;
}

export interface HeatMap {
  title: string;
  partial: boolean;
  rows: HeatCell[][];
}

export interface Launch {
  number: number;
  kernel: string;
  level: string;
  operation: string | null;
  source: string | null;
  recorded: boolean;
}

export interface Origin {
  rows: { location: string; thread: string; position: string; value: string; source: Piece[]; notes: string[] }[];
  leftOut: number;
  /** What is followed, if that is not what was asked for first. */
  heading: string | null;
  /** The terms of the first long sum on the chain, as the prompt prints them. */
  sum: string | null;
  ends: string[];
}

export interface Source {
  lines: Piece[][];
  edited: boolean;
}

export interface Instruction {
  address: string;
  text: string;
  line: number | null;
}

export interface Summary {
  command: string;
  banner: string;
  hasThreads: boolean;
  files: string[];
}

/** Each request, as a function from its arguments to its answer. */
export interface Requests {
  act(args: { action: Action }): Outcome;
  activity(args: { span: number; columns: number }): Activity;
  assembly(args: object): Instruction[];
  check(args: object): Checked;
  complete(args: { line: string }): { kept: string; words: string[] };
  heatMap(args: { expression: string }): HeatMap;
  launches(args: object): Launch[];
  origin(args: { expression: string }): Origin;
  source(args: { path: string }): Source | null;
  state(args: object): State;
  summary(args: object): Summary;
  threads(args: { query: Query }): Page;
}

/** The gzipped module as base64, and a trace as base64 or as a file. */
export interface Contents {
  module: string;
  trace: string | Blob;
}

export type ToWorker = { open: Contents } | { request: string };

/** The worker answers each message in order, with any reports of progress before that. A crash is its last word. */
export type FromWorker = { result: unknown } | { error: string } | { progress: number } | { crash: string };
