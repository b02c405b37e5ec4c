//! What `status` and `explain` share: reading a running server, and laying text out in columns.

use std::io::{Write, stdout};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use spot_expander_core::model::{TimestampExt, brief, sanitize};

const WHEN_UNREACHABLE: &str = "is it running, and is that its --admin-listen?";
const WIDTH: usize = 100;
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Args)]
pub struct Inspect {
    /// The running server's admin address
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7001")]
    admin_listen: SocketAddr,

    /// Print the route's JSON instead
    #[arg(long)]
    json: bool,
}

impl Inspect {
    pub async fn show<T: DeserializeOwned>(
        self,
        route: &str,
        render: fn(T, Timestamp) -> Vec<String>,
    ) -> anyhow::Result<()> {
        // Under `kubectl exec` the variable holds the server's own address, which may be "any".
        let mut address = self.admin_listen;
        match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        let request = client().build()?.get(format!("http://{address}{route}"));
        let read = async { request.send().await?.error_for_status()?.text().await };
        let hint = || format!("can't read spot-expander at {address}: {WHEN_UNREACHABLE}");
        let body = read.await.with_context(hint)?;
        let page = serde_json::from_str(&body).with_context(hint)?;
        let text = if self.json { body } else { render(page, Timestamp::now()).join("\n") };
        Ok(writeln!(stdout(), "{text}")?)
    }
}

/// For our own server, which is never behind a proxy or TLS.
pub fn client() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(TIMEOUT)
}

/// Pads rows into columns. Where they would be too wide, the first column keeps its end, which is
/// where long ids differ.
fn columns<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(|cell| sanitize(cell))).collect();
    let widest =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let mut widths: [usize; N] = std::array::from_fn(widest);
    let others: usize = widths.iter().skip(1).map(|width| width + 2).sum();
    widths[0] = widths[0].min(WIDTH.saturating_sub(others).max(16));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| {
            match cell.chars().count().saturating_sub(width) {
                0 => format!("{cell:width$}"),
                excess => std::iter::once('…').chain(cell.chars().skip(excess + 1)).collect(),
            }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// A table in which each row may have notes beneath it. With no rows, it is nothing.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = ([String; N], Vec<String>)>,
) -> Vec<String> {
    let header = (header.map(String::from), Vec::new());
    let (rows, notes): (Vec<_>, Vec<_>) = std::iter::once(header).chain(rows).unzip();
    let lines = columns(&rows).into_iter().zip(notes).filter(|_| rows.len() > 1);
    let with_notes = |(line, notes): (_, Vec<String>)| {
        std::iter::once(line).chain(notes.into_iter().flat_map(|note| wrapped("    ", &note)))
    };
    lines.flat_map(with_notes).collect()
}

/// `label` begins the first line, and the others are indented as far.
pub fn wrapped(label: &str, text: &str) -> Vec<String> {
    let indent = " ".repeat(label.len());
    let options = textwrap::Options::new(WIDTH).initial_indent(label).subsequent_indent(&indent);
    let options = options.word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(&sanitize(text), options).into_iter().map(Into::into).collect()
}

pub fn ago(then: Timestamp, now: Timestamp) -> String {
    format!("{} ago", brief(now.after(then)))
}
