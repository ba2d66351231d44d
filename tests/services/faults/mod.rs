//! Faults, with an oracle outside the product. `docs/guarantees.md` describes the method.

mod bank;
mod disk;
mod failpoints;
mod flow;
mod full_source;
mod history;
mod late_commit;
mod nemesis;
mod oracle;
mod restarts;
mod sabotage;
mod stage;
mod storm;
mod writers;
