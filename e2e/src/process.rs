//! Child processes, with their output in a file.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use crate::wait_for;

/// Runs a command that must succeed, and returns what it printed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// A running program, killed when dropped.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    /// Starts `command` with no access to the user's own kubeconfig.
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().expect("cannot create a log file");
        let output = || log.as_file().try_clone().expect("cannot share the log file");
        command.env("KUBECONFIG", "/dev/null").stdin(Stdio::null()).stdout(output()).stderr(output());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self { child, log }
    }

    /// Everything that the program has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).expect("cannot read the log")).into_owned()
    }

    /// How the program ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("cannot ask for the exit status")
    }

    /// Waits for the program to end by itself.
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the process to end", || self.status())
    }

    /// Sends a signal.
    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).expect("cannot signal the process");
    }

    /// The processor time used so far, in user and kernel mode.
    pub fn cpu_time(&self) -> Duration {
        clock_getcpuclockid(self.pid())
            .and_then(|clock| clock.now())
            .expect("cannot read the CPU clock")
            .into()
    }

    /// Resident memory in MiB.
    pub fn memory(&self) -> f64 {
        self.mebibytes("VmRSS:")
    }

    /// The highest resident memory in MiB, since the start or [`Process::reset_peak_memory`].
    pub fn peak_memory(&self) -> f64 {
        self.mebibytes("VmHWM:")
    }

    /// Sets the peak to the present value.
    pub fn reset_peak_memory(&self) {
        fs::write(self.proc_file("clear_refs"), "5").expect("cannot reset the peak");
    }

    fn mebibytes(&self, field: &str) -> f64 {
        let status = fs::read_to_string(self.proc_file("status")).expect("cannot read the process's status");
        let value = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.trim_end_matches("kB").trim().parse().ok());
        value.map(|kibibytes: f64| kibibytes / 1024.0).expect("the process has ended")
    }

    fn proc_file(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.child.id()).into()
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
