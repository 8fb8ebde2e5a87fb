// What a run's rounds and events add up to. Each is read once, as it arrives.

import { moved } from "./traffic.js";

const EFFORT = ["rows", "compute_seconds", "transfer_seconds", "wait_seconds"];

export class History {
  last = { round: 0 };
  events = [];
  curves = { train_loss: [], valid_loss: [], valid_top1: [], moved: [] }; // of {round, seconds, stage, value}
  phases = []; // of {phase, first, last}, in rounds
  stages = []; // of {stage, first, local_steps, step_size}
  efforts = new Map(); // by worker, with the seconds that it computed for in rounds with rows

  add(rounds, events) {
    for (const record of rounds) {
      this.#addPoints(record);
      this.#addSchedule(record);
      this.#addEfforts(record);
      this.last = record;
    }
    this.events = this.events.concat(events);
  }

  #addPoints(record) {
    const { round, seconds, stage } = record;
    this.curves.moved.push({ round, seconds, stage, value: moved(record) });
    for (const name of ["train_loss", "valid_loss", "valid_top1"]) {
      // A record repeats the last value until a new one is measured.
      const signs = name === "train_loss" ? [name] : ["valid_loss", "valid_top1"];
      if (record[name] != null && signs.some((sign) => record[sign] !== this.last[sign])) {
        this.curves[name].push({ round, seconds, stage, value: record[name] });
      }
    }
  }

  #addSchedule({ round, phase, stage, local_steps, step_size }) {
    if (phase !== this.last.phase) this.phases.push({ phase, first: round });
    this.phases.at(-1).last = round;
    if (stage && stage !== this.last.stage) {
      this.stages.push({ stage, first: round, local_steps, step_size });
    }
  }

  #addEfforts({ workers }) {
    for (const [name, effort] of Object.entries(workers)) {
      if (!this.efforts.has(name)) this.efforts.set(name, noEffort());
      const sum = this.efforts.get(name);
      for (const key of EFFORT) sum[key] += effort[key];
      if (effort.rows) sum.row_seconds += effort.compute_seconds;
    }
  }
}

export const noEffort = () => Object.fromEntries([...EFFORT, "row_seconds"].map((key) => [key, 0]));
