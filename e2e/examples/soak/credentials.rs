//! The managers' token, which can be replaced and revoked.

use std::cell::Cell;
use std::path::PathBuf;

use kcm_e2e::ControlPlane;

const ACCOUNT: &str = "kube-controller-manager";

pub struct Credentials<'a> {
    plane: &'a ControlPlane,
    /// Each token is bound to a Secret with this number, and dies with it.
    serial: Cell<usize>,
}

impl<'a> Credentials<'a> {
    pub fn issue(plane: &'a ControlPlane) -> Self {
        let credentials = Self { plane, serial: Cell::new(0) };
        credentials.kubectl(&format!("create serviceaccount {ACCOUNT}"));
        credentials.kubectl(&format!(
            "create clusterrolebinding soak --clusterrole=system:{ACCOUNT} --serviceaccount=kube-system:{ACCOUNT}"
        ));
        credentials.write_token();
        credentials
    }

    pub fn file(&self) -> PathBuf {
        self.plane.folder().join("token")
    }

    /// Revokes the old token, and those of a controller with its account.
    pub fn rotate(&self, controller: &str) {
        let old = self.serial.replace(self.serial.get() + 1);
        self.write_token();
        self.kubectl(&format!("delete secret token-{old}"));
        self.kubectl(&format!("delete serviceaccount {controller} --ignore-not-found --wait=false"));
    }

    fn write_token(&self) {
        let secret = format!("token-{}", self.serial.get());
        self.kubectl(&format!("create secret generic {secret}"));
        let token = self.kubectl(&format!(
            "create token {ACCOUNT} --duration=2h --bound-object-kind=Secret --bound-object-name={secret}"
        ));
        std::fs::rename(self.plane.write("new-token", &token), self.file())
            .expect("cannot replace the token");
    }

    fn kubectl(&self, line: &str) -> String {
        self.plane.kubectl(&Vec::from_iter(["-n", "kube-system"].into_iter().chain(line.split(' '))))
    }
}
