//! Calls to a manager's HTTPS port.

use std::path::Path;
use std::process::Command;

/// The status code, which is 0 without an answer, and the body. Files in `options` are relative to `folder`.
pub fn get(folder: &Path, port: u16, path: &str, options: &[&str]) -> (u16, String) {
    let mut curl = Command::new("curl");
    curl.current_dir(folder).args(["-qs", "--noproxy", "*", "-w", "%{http_code}"]).args(options);
    let output = curl.arg(format!("https://127.0.0.1:{port}{path}")).output().expect("cannot run curl");
    let printed = String::from_utf8_lossy(&output.stdout);
    let (body, code) = printed.split_at(printed.len() - 3);
    (code.parse().unwrap_or_default(), body.to_owned())
}
