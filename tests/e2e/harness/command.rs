use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};

use super::wait_for;

/// The built command with `args`, free of the caller's `TRILEASE_URL` and `TRILEASE_RUN`.
pub fn trilease(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_trilease"));
    command
        .args(args)
        .env_remove("TRILEASE_URL")
        .env_remove("TRILEASE_RUN")
        .env("RUST_LIB_BACKTRACE", "0");
    command
}

/// Runs a command that must succeed, and gives its standard output.
#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs a command that must fail, without a panic, and name `cause`.
#[track_caller]
pub fn fails(command: &mut Command, cause: &str) {
    let scratch = tempfile::tempdir().unwrap();
    Process::spawn(command, &scratch.path().join("output")).fails_with(cause);
}

/// A child whose output goes to a file. It is killed when dropped, and its last words are shown if
/// the test is failing.
pub struct Process {
    child: Child,
    output: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, output: &Path) -> Self {
        let file = File::create(output).unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        Self { child: command.spawn().unwrap(), output: output.into() }
    }

    /// All that it has printed.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output).unwrap_or_default()).into()
    }

    pub fn id(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.id(), signal).unwrap();
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn ends(&mut self) -> ExitStatus {
        wait_for("a process to end", || self.child.try_wait().unwrap())
    }

    /// Waits for it to fail, without a panic, and name `cause`.
    #[track_caller]
    pub fn fails_with(&mut self, cause: &str) {
        assert!(matches!(self.ends().code(), Some(1 | 2)), "it did not end with an error");
        assert!(self.output().contains(cause), "it did not say {cause:?}");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if it has been waited for already.
        let _ = self.child.kill();
        let _ = self.child.wait();
        let output = self.output();
        if thread::panicking() {
            let lines: Vec<_> = output.lines().collect();
            let last = lines[lines.len().saturating_sub(30)..].join("\n");
            eprintln!("--- {}\n{last}", self.output.display());
        } else {
            assert!(!output.contains("panicked at"), "{}:\n{output}", self.output.display());
        }
    }
}
