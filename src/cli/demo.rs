//! `spot-expander demo`: the real server, over real TLS, on a simulated cloud with a model of
//! cluster-autoscaler. Every line after a scene's prompt is something that then happened.

use std::fmt::Display;
use std::fs;
use std::io::{Write, stdout};
use std::net::Ipv4Addr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use bytesize::ByteSize;
use jiff::Timestamp;
use parking_lot::Mutex;
use spot_expander_core::handover::{HandoverOutcome, Report};
use spot_expander_core::model::{
    AutoscalerFlags, CapacityType, FailureClass, Pool, Release, TimestampExt, Timing, counted,
};
use spot_expander_core::record::EngineEvent;
use spot_expander_core::settings::Settings;
use spot_expander_sim::{Autoscaler, Delays, Event, Group, World};
use tokio::sync::broadcast::Receiver;

use crate::app;
use crate::app::{Grpc, Parts, Sidecar};
use crate::clock;
use crate::expander::Client;
use crate::store::{CertificateSource, Store};

const STEP: Duration = Duration::from_millis(100);
const LONGEST_SCENE: Duration = Duration::from_secs(30);
const BACKOFF: Duration = Duration::from_secs(12);

pub async fn run() -> anyhow::Result<()> {
    let groups = vec![
        Group::new("spot-m5", CapacityType::Spot, "m5.xlarge", "zone-a", 0.067),
        Group::new("spot-m5-twin", CapacityType::Spot, "m5.xlarge", "zone-a", 0.067),
        Group::new("spot-m6i", CapacityType::Spot, "m6i.xlarge", "zone-b", 0.078),
        Group::new("spot-c6i", CapacityType::Spot, "c6i.xlarge", "zone-c", 0.085),
        Group::new("on-demand", CapacityType::OnDemand, "m5.xlarge", "zone-a", 0.192),
    ];
    let mut out = stdout();
    writeln!(
        out,
        "The real server over TLS, on a simulated cloud. Minutes are shortened to seconds.\n"
    )?;
    for group in &groups {
        let (id, price, Pool { market, instance_type, zone }) =
            (&group.id, group.price(), group.pool());
        writeln!(out, "  {id:<14}{market:<11}{instance_type} in {zone}  {price:.3}/h")?;
    }
    let spot: Vec<_> =
        groups.iter().filter(|group| group.is_spot()).map(|group| group.pool().clone()).collect();

    let dir = tempfile::tempdir().context("can't create a scratch folder")?;
    let mut stage = Stage::set(groups, dir.path()).await?;
    writeln!(out, "\nFour pods arrive. The cheapest group wins.")?;
    stage.run_pods().await?;

    writeln!(
        out,
        "\nIts pool runs dry, and four more arrive. The twin shares the pool, so it is skipped untried."
    )?;
    stage.set_dry(&spot[..1]);
    stage.run_pods().await?;

    writeln!(out, "\nSpot comes back, and the backoff ends.")?;
    stage.set_dry(&[]);
    stage.play_until(Stage::no_backoff_in_force).await?;
    let mut settings = stage.store.read(|engine| engine.settings().clone());
    settings.handover.enabled = true;
    stage.store.update(|engine| engine.configure(settings));

    writeln!(
        out,
        "\nNow with --handover, and two pools dry. We find a machine while the autoscaler waits."
    )?;
    stage.set_dry(&spot[..3]);
    stage.run_pods().await?;

    writeln!(out, "\nThe last pool runs dry too. Four more pods get on-demand.")?;
    stage.set_dry(&spot);
    stage.run_pods().await?;
    stage.sidecar.stop().await;
    Ok(())
}

struct Stage {
    world: Arc<Mutex<World>>,
    autoscaler: Autoscaler,
    store: Arc<Store>,
    sidecar: Sidecar,
    client: Client,
    events: Receiver<EngineEvent>,
    began: Timestamp,
}

impl Stage {
    async fn set(groups: Vec<Group>, dir: &std::path::Path) -> anyhow::Result<Self> {
        let seconds = Duration::from_secs;
        let delays = Delays {
            restart: Duration::ZERO,
            launch: seconds(1),
            direct_launch: Duration::from_millis(500),
            retry: seconds(60),
            boot: seconds(3),
        };
        let flags = AutoscalerFlags {
            scan_interval: seconds(1),
            cache_ttl: seconds(8),
            node_group_backoff: Timing { initial: seconds(1), max: seconds(1) },
            ..AutoscalerFlags::default()
        };
        let mut settings = Settings { half_life: BACKOFF * 3, ..Settings::default() };
        settings.backoff.insert(FailureClass::Capacity, Timing { initial: BACKOFF, max: BACKOFF });

        let world = Arc::new(Mutex::new(World::new(groups, delays)));
        let store = app::open_store(dir, settings)?;
        let any_port = (Ipv4Addr::LOCALHOST, 0).into();
        let sidecar = Sidecar::start(Parts {
            store: Arc::clone(&store),
            cloud: Arc::clone(&world) as _,
            cluster: None,
            autoscaler_pod: None,
            keeps_ledger: false,
            state_dir: dir.to_owned(),
            admin_listen: any_port,
            allows_remote_reads: false,
            grpc: Some(Grpc {
                certificates: CertificateSource::Generated { dir: dir.to_owned() },
                listen: any_port,
                max_request_size: ByteSize::mib(1),
            }),
        })
        .await?;
        let address = sidecar.address.context("the server is not listening")?;
        let client = Client::connect(address, &fs::read(dir.join("ca.crt"))?).await?;
        let began = clock::now();
        let autoscaler = Autoscaler::new(Release::LATEST, flags, 0, began);
        store.update(|engine| engine.assume_autoscaler(autoscaler.info()));
        Ok(Self { world, autoscaler, events: store.subscribe(), store, sidecar, client, began })
    }

    fn set_dry(&self, pools: &[Pool]) {
        self.world.lock().room = pools.iter().map(|pool| (pool.clone(), 0)).collect();
    }

    fn no_backoff_in_force(&self) -> bool {
        // A second's margin lets the server announce the end first.
        let now = clock::now().minus(Duration::from_millis(1200));
        self.store
            .read(|engine| engine.state().backoffs().iter().all(|(_, backoff)| backoff.until < now))
    }

    async fn run_pods(&mut self) -> anyhow::Result<()> {
        self.world.lock().add_pods(4, clock::now());
        self.play_until(|stage| stage.world.lock().pending.is_empty()).await
    }

    async fn play_until(&mut self, done: impl Fn(&Self) -> bool) -> anyhow::Result<()> {
        let began = clock::now();
        while !done(self) {
            tokio::time::sleep(STEP).await;
            let now = clock::now();
            if now.after(began) > LONGEST_SCENE {
                bail!("the scene did not play out");
            }
            let request = {
                let mut world = self.world.lock();
                world.advance(now);
                self.store.update(|engine| {
                    engine.nodes_listed(Some(world.ready()));
                    engine.ca_status_read(self.autoscaler.status(), now);
                });
                self.autoscaler.scan(&mut world, now)
            };
            if let Some(request) = request {
                let mut client = self.client.clone();
                let mut call = pin!(client.best_options(&request));
                let reply = loop {
                    match tokio::time::timeout(STEP, &mut call).await {
                        Ok(reply) => break reply?,
                        Err(_) => self.narrate()?,
                    }
                };
                self.autoscaler.act(&mut self.world.lock(), &request, Some(&reply), clock::now());
            }
            self.narrate()?;
        }
        Ok(())
    }

    fn narrate(&mut self) -> anyhow::Result<()> {
        while let Ok(event) = self.events.try_recv() {
            // The world tells of these itself.
            if matches!(
                event,
                EngineEvent::Joined { .. }
                    | EngineEvent::Handover(Report {
                        outcome: HandoverOutcome::NotLaunched { .. },
                        ..
                    })
            ) || matches!(&event, EngineEvent::Raised { group, after } if after.picks.contains(group))
            {
                continue;
            }
            for (index, clause) in event.to_string().split("; ").enumerate() {
                self.say(if index == 0 { "expander" } else { "" }, clause)?;
            }
        }
        let events = std::mem::take(&mut self.world.lock().events);
        events.into_iter().try_for_each(|(_, event)| match event {
            Event::Resized { group, from, to } if to >= from => {
                self.say("autoscaler", format_args!("raises {group} from {from} to {to}"))
            }
            Event::Resized { group, to, .. } => self.say(
                "autoscaler",
                format_args!("notices the failure, and puts {group} back to {to}"),
            ),
            Event::Ready { group, nodes } => self.say(
                "cluster",
                format_args!("{} of {group} became Ready", counted(nodes as usize, "node")),
            ),
            Event::Terminated { group, .. } => {
                self.say("cloud", format_args!("terminates a machine of {group}"))
            }
            _ => Ok(()),
        })
    }

    fn say(&self, who: &str, what: impl Display) -> anyhow::Result<()> {
        let time = format!("{:.1}s", clock::now().after(self.began).as_secs_f64());
        Ok(writeln!(stdout(), "{:>7}  {who:<11} {what}", if who.is_empty() { "" } else { &time })?)
    }
}
