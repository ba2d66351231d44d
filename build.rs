//! Finds the commit that `--version` names. It runs again only when that may have changed.

use std::path::Path;
use std::process::Command;

const VARIABLE: &str = "ROWFERRY_COMMIT";
/// `cargo package` writes it.
const PACKAGED: &str = ".cargo_vcs_info.json";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed={VARIABLE}");
    let given = std::env::var(VARIABLE).ok().filter(|commit| !commit.is_empty());
    let commit = given.or_else(of_package).or_else(of_checkout);
    let label = commit.map_or("unknown commit".to_owned(), |commit| format!("{commit:.12}"));
    println!("cargo::rustc-env=ROWFERRY_BUILT_FROM={label}");
}

fn of_package() -> Option<String> {
    let text = std::fs::read_to_string(PACKAGED).ok()?;
    watch(PACKAGED);
    Some(text.split_once("\"sha1\"")?.1.split('"').nth(1)?.to_owned())
}

fn of_checkout() -> Option<String> {
    // Otherwise git would answer for a repository that these files merely lie in.
    if !Path::new(".git").exists() {
        return None;
    }
    let watch_in_git = |name: &str| git(&["rev-parse", "--git-path", name]).is_some_and(|path| watch(&path));
    watch_in_git("HEAD");
    if let Some(branch) = git(&["symbolic-ref", "--quiet", "HEAD"]) {
        // A packed branch has no file until its next commit.
        _ = watch_in_git("reftable") || watch_in_git(&branch) || watch_in_git("refs/heads");
    }
    git(&["rev-parse", "HEAD"])
}

/// Returns whether the path exists. Cargo would take one that does not for changed, in every build.
fn watch(path: &str) -> bool {
    let exists = Path::new(path).exists();
    if exists {
        println!("cargo::rerun-if-changed={path}");
    }
    exists
}

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}
