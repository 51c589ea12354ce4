import { Refusal } from "../errors.js";

/** The constraints that the schemas put on a text field. */
export interface TextRule {
  minLength: number;
  maxLength: number;
  pattern: RegExp;
}

export function fits(rule: TextRule, value: unknown): boolean {
  if (typeof value !== "string" || value.length < rule.minLength || !value.isWellFormed()) return false;
  // The schemas count code points, and `length` counts UTF-16 units.
  const isShort = value.length <= rule.maxLength || Array.from(value).length <= rule.maxLength;
  return isShort && rule.pattern.test(value);
}

/** Return a field's value if it fits. The error leaves the value out, because it may be private. */
export function checkText(name: string, rule: TextRule, value: unknown): string {
  if (fits(rule, value)) return value as string;
  const { minLength, maxLength, pattern } = rule;
  throw invalidField(name, `must be ${minLength} to ${maxLength} characters that match ${pattern.source}`);
}

export function checkChoice<T>(name: string, choices: readonly unknown[], value: T): T {
  if (choices.includes(value)) return value;
  throw invalidField(name, `must be one of ${choices.join(", ")}`);
}

export function invalidField(name: string, problem: string): Refusal {
  return new Refusal("invalid_request", `${name}: ${problem}`);
}
