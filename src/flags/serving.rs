//! The flags of the HTTPS port.

use std::net::IpAddr;
use std::time::Duration;

use clap::{Args, ValueEnum};

use super::{BOOL, boolean, duration};

#[derive(Clone, Debug, Args)]
pub struct ServingFlags {
    /// The HTTPS port; 0 for none
    #[arg(long, value_name = "PORT", default_value_t = 10257)]
    pub secure_port: u16,

    /// The address to listen on
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    pub bind_address: IpAddr,

    /// Let several processes listen on that port
    #[arg(long, value_name = BOOL, default_value = "false", value_parser = boolean)]
    pub permit_port_sharing: bool,

    /// Offer only HTTP/1.1
    #[arg(long, value_name = BOOL, default_value = "false", value_parser = boolean)]
    pub disable_http2_serving: bool,

    /// Requests at once on an HTTP/2 connection; 0 means 100
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub http2_max_streams_per_connection: u32,

    /// The certificate to serve; without one it is self-signed
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    pub tls_cert_file: String,

    /// That certificate's key
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    pub tls_private_key_file: String,

    /// Where to keep the self-signed certificate; without this, in memory
    #[arg(long, value_name = "FOLDER", default_value = "", hide_default_value = true)]
    pub cert_dir: String,

    /// The oldest TLS to accept; never below 1.2
    #[arg(long, value_name = "VERSION")]
    pub tls_min_version: Option<TlsVersion>,

    /// The only cipher suites to accept for TLS 1.2
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub tls_cipher_suites: Vec<String>,

    /// The cluster that reviews callers' tokens; without one, the pod's own
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    pub authentication_kubeconfig: String,

    /// Do not take the client CA from that cluster
    #[arg(long, value_name = BOOL, default_value = "false", value_parser = boolean)]
    pub authentication_skip_lookup: bool,

    /// How long the review of a token is kept
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    pub authentication_token_webhook_cache_ttl: Duration,

    /// The CA of callers' certificates
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    pub client_ca_file: String,

    /// The cluster that decides who may call what; without one, the pod's own
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    pub authorization_kubeconfig: String,

    /// Paths that anyone may call; a final * matches any ending
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "/healthz,/readyz,/livez")]
    pub authorization_always_allow_paths: Vec<String>,

    /// How long a yes is kept
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    pub authorization_webhook_cache_authorized_ttl: Duration,

    /// How long a no is kept
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    pub authorization_webhook_cache_unauthorized_ttl: Duration,

    /// Metrics to leave out
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub disabled_metrics: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum TlsVersion {
    #[value(name = "VersionTLS12", aliases = ["VersionTLS10", "VersionTLS11", ""])]
    Twelve,
    #[value(name = "VersionTLS13")]
    Thirteen,
}
