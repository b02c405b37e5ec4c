//! Memory with 2,000 groups on offer, when every scale-up fails, and after a restart from that.

#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

use std::process::ExitCode;

use spot_expander_testkit::cloud::{FakeCloud, spot};
use spot_expander_testkit::eventually;
use spot_expander_testkit::request::offer;
use spot_expander_testkit::sidecar::{Setup, Sidecar};

const GROUPS: usize = 2000;
/// One in every loop of cluster-autoscaler, for as long as any is kept.
const SCALE_UPS: u32 = 186;
const LIMIT_MIB: f64 = 128.0;

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let names: Vec<_> = (0..GROUPS).map(|n| format!("group-{n}")).collect();
    let groups = names.iter().enumerate().map(|(n, name)| {
        spot(name, &format!("m{n}.large"), 'a', 0.02 * 1.002_f64.powf(n as f64)).dry()
    });
    let aws = FakeCloud::with(groups).await;
    let mut sidecar = Setup::new(&aws).args(&["--handover"]).start().await;
    let calm = peak(&sidecar).await;
    for n in 0..SCALE_UPS {
        let picks = sidecar.ask(&offer(&names).pods(n * 4..n * 4 + 4)).await;
        let Some(pick) = picks.first() else { continue };
        let size = aws.group(pick).desired;
        aws.resize(pick, size + 2);
    }
    sidecar.until_logged("failed to launch").await;
    let failing = peak(&sidecar).await;
    sidecar.terminate().await;
    sidecar.restart().await;
    let restarted = peak(&sidecar).await;

    println!("| Phase | Peak | Against calm |\n|---|---|---|");
    for (phase, peak) in [("Calm", calm), ("Failing", failing), ("Restarted", restarted)] {
        println!("| {phase} | {peak:.0} MiB | {:.2} × |", peak / calm);
    }
    if failing.max(restarted) < LIMIT_MIB { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn peak(sidecar: &Sidecar) -> f64 {
    let last = format!("group-{}", GROUPS - 1);
    eventually("every group is read", async || !sidecar.group(&last).await.is_null()).await;
    sidecar.memory("VmHWM")
}
