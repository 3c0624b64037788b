import type { components } from "../generated/api";

export type Schemas = components["schemas"];
export type Agent = Schemas["Agent"];
export type Attachment = Schemas["Attachment"];
export type Change = Schemas["Change"];
export type Comment = Schemas["Comment"];
export type Delivery = Schemas["Delivery"];
export type Issue = Schemas["Issue"];
export type IssueSummary = Schemas["IssueSummary"];
export type IssueUpdate = Schemas["IssueUpdate"];
export type LiveEvent = Schemas["LiveEvent"];
export type Me = Schemas["Me"];
export type NamedRef = Schemas["NamedRef"];
export type Preview = Schemas["Preview"];
export type Run = Schemas["Run"];
export type Status = Schemas["Status"];
export type Step = Schemas["Step"];
export type Target = Schemas["Target"];

export type Entry = Comment | Change;
export type Category = Status["category"];
export type DeliveryChoice = Target["options"][number];
export type Priority = Issue["priority"];
export type Page<T> = { items: T[]; next: string | null };
