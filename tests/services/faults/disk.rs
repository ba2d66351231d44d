//! A folder whose disk can be made full for the programs that are started with its variables.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::rig::repository;

pub struct Disk(PathBuf);

impl Disk {
    pub fn of(folder: &Path) -> Self {
        // PostgreSQL may run as another user.
        fs::set_permissions(folder, Permissions::from_mode(0o777)).unwrap();
        let mut compiler = Command::new("cc");
        compiler.args(["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o"]).arg(folder.join("full_disk.so"));
        assert!(compiler.arg(repository("tests/services/faults/full_disk.c")).arg("-ldl").status().unwrap().success());
        Self(folder.canonicalize().unwrap())
    }

    pub fn variables(&self) -> [(&'static str, String); 2] {
        let folder = self.0.display();
        [("LD_PRELOAD", format!("{folder}/full_disk.so")), ("FULL_DISK", folder.to_string())]
    }

    pub fn fill(&self) {
        drop(fs::remove_dir(self.0.join("refused")));
        fs::write(self.0.join("full"), "").unwrap();
    }

    pub fn has_refused(&self) -> bool {
        self.0.join("refused").exists()
    }

    pub fn free(&self) {
        fs::remove_file(self.0.join("full")).unwrap();
    }
}
