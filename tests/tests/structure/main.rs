//! Tests that read the project's own source, and hold it to the rules in `CONTRIBUTING.md`.

mod architectures;
mod manifests;
mod modules;
mod unsafe_code;
