//! Tells the engine which machines have a Ready Node, and which lose it or are about to.

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use spot_expander_core::model::{DrainReason, InstanceId, Labels};

use crate::clock;
use crate::kube::{Cluster, NodeEvent};
use crate::store::Store;

pub async fn run(cluster: Cluster, store: Arc<Store>) {
    let mut events = std::pin::pin!(cluster.watch_nodes());
    while let Some(event) = events.next().await {
        let deleted = match &event {
            NodeEvent::Deleted { machine, .. } => Some(machine.clone()),
            _ => None,
        };
        store.update_with_journal(|engine, journal| match event {
            NodeEvent::Listed(ready) => engine.nodes_listed(ready),
            NodeEvent::Deleted { machine, node } => {
                engine.node_deleted(&machine, &node, clock::now());
            }
            NodeEvent::Changed { name, machine, ready, node } => {
                engine.node_read(&name, &node);
                journal.name_node(machine.clone(), Some(name));
                // The replica that took a notice from the queue may not be the one that is asked.
                let drain = node.marks.drain.map(|drain| drain.reason);
                if node.on_notice || drain == Some(DrainReason::Interruption) {
                    engine.node_on_notice(&machine, clock::now());
                } else if node.recommended || drain == Some(DrainReason::Recommendation) {
                    engine.node_recommended(&machine, clock::now());
                }
                engine.node_changed(machine, ready.then_some(&*node));
            }
        });
        // Only now, as the story of its loss needs its name.
        if let Some(machine) = deleted {
            store.journal.lock().name_node(machine, None);
        }
    }
}

/// For a command that keeps no watch. Returns each machine's labels.
pub async fn read_once(cluster: &Cluster, store: &Store) -> HashMap<InstanceId, Labels> {
    let Some(nodes) = cluster.list_nodes().await else { return HashMap::new() };
    store.update(|engine| {
        for (name, node) in &nodes {
            engine.node_read(name, node);
            engine.labels_read(&node.labels);
        }
        let ready = nodes.iter().filter(|(_, node)| node.open);
        engine.nodes_listed(Some(ready.filter_map(|(_, node)| node.instance.clone()).collect()));
    });
    nodes
        .into_iter()
        .filter_map(|(_, node)| Some((node.instance?, (*node.labels).clone())))
        .collect()
}
