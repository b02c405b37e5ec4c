//! `BestOptionsRequest` into an [`ScaleUpRequest`]. An embedded message and its serialised bytes are the
//! same on the wire, so one reader serves the old fields and the new.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use bytesize::ByteSize;
use http_body::Body;
use prost::Message;
use spot_expander_core::model::{
    Candidate, GroupId, PendingPod, PodKey, PodSet, ScaleUpRequest, Template,
};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::objects;
use super::preferences::Preferences;
use super::proto::kubernetes::{Node, Pod};
use super::wire::{Refusal, Value, Wire};

/// What all requests in progress may hold together, whatever their size.
const MEMORY: ByteSize = ByteSize::mib(64);
/// etcd refuses objects over 1.5 MiB, so anything larger is not a real one.
const LARGEST_OBJECT: usize = 2 << 20;
const LONGEST_ID: usize = 1024;
/// Generous estimates of what is kept for each.
const POD_BYTES: usize = 160;
const OPTION_BYTES: usize = 2048;
const LABEL_BYTES: usize = 128;
/// Stands in for a pod that can't be read: one vCPU.
const ASSUMED_WORK: u32 = 1000;

#[derive(Debug, Default, PartialEq)]
pub struct Request {
    pub scale_up: ScaleUpRequest,
    /// Each pod's key, with [its name's](PodKey::of_name).
    pub names: Vec<(PodKey, PodKey)>,
    pub undecodable_pods: u64,
    pub undecodable_nodes: u64,
    pub bad_annotations: u64,
}

pub struct Decoder {
    limit: ByteSize,
    memory: Semaphore,
}

impl Decoder {
    pub fn new(limit: ByteSize) -> Self {
        Self { limit, memory: Semaphore::new(MEMORY.as_u64() as usize) }
    }

    pub async fn decode(&self, body: impl Body<Data = Bytes> + Unpin) -> Result<Request, Refusal> {
        let (wire, end) = Wire::open(body, self.limit).await?;
        let reading = Reading {
            wire,
            request: Request::default(),
            indices: HashMap::new(),
            templates: HashMap::new(),
            preferences: Preferences::default(),
            memory: &self.memory,
            held: None,
            largest: 0,
        };
        reading.request(end).await
    }
}

/// Just enough of a pod to tell whether it has been seen.
#[derive(Message)]
struct PodIdentity {
    #[prost(message, optional, tag = "1")]
    metadata: Option<Names>,
}

#[derive(Message)]
struct Names {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    namespace: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    uid: Bytes,
}

#[derive(Message)]
struct NodeMapEntry {
    #[prost(string, tag = "1")]
    group: String,
    #[prost(message, optional, tag = "2")]
    node: Option<Node>,
}

struct Reading<'a, B> {
    wire: Wire<B>,
    request: Request,
    indices: HashMap<PodKey, u32>,
    templates: HashMap<GroupId, Template>,
    preferences: Preferences,
    memory: &'a Semaphore,
    held: Option<SemaphorePermit<'a>>,
    /// The largest object so far, whose bytes had to be in memory at once.
    largest: usize,
}

impl<B: Body<Data = Bytes> + Unpin> Reading<'_, B> {
    async fn request(mut self, end: usize) -> Result<Request, Refusal> {
        while let Some(field) = self.wire.field(end).await? {
            match field {
                (1, Value::Bytes(length)) => self.option(self.wire.position() + length).await?,
                (2 | 3, Value::Bytes(length)) => {
                    self.node(length).await?;
                }
                (_, Value::Bytes(length)) => self.wire.skip(length).await?,
                (_, Value::Varint(_)) => {}
            }
        }
        let mut seen = HashSet::new();
        self.request.scale_up.candidates.retain_mut(|candidate| {
            candidate.template = self.templates.remove(&candidate.group).unwrap_or_default();
            candidate.preference = self.preferences.score(candidate);
            seen.insert(candidate.group.clone())
        });
        Ok(self.request)
    }

    async fn option(&mut self, end: usize) -> Result<(), Refusal> {
        let mut group = GroupId::from("");
        let mut nodes = 1;
        let mut pods = PodSet::new();
        let (mut embedded, mut serialised) = (0, 0);
        while let Some(field) = self.wire.field(end).await? {
            match field {
                (1, Value::Bytes(length)) => group = self.id(length).await?,
                (2, Value::Varint(count)) => {
                    nodes = i32::try_from(count).unwrap_or(1).max(1).unsigned_abs();
                }
                (number @ (4 | 5), Value::Bytes(length)) => {
                    let ordinal = if number == 4 { &mut embedded } else { &mut serialised };
                    *ordinal += 1;
                    pods.insert(self.pod(length, *ordinal).await?);
                }
                (_, Value::Bytes(length)) => self.wire.skip(length).await?,
                (_, Value::Varint(_)) => {}
            }
        }
        self.keep(OPTION_BYTES + pods.serialized_size())?;
        self.request.scale_up.candidates.push(Candidate { pods, ..Candidate::new(group, nodes) });
        Ok(())
    }

    async fn id(&mut self, length: usize) -> Result<GroupId, Refusal> {
        if length > LONGEST_ID {
            return Err(Refusal::Malformed("a group id is longer than 1,024 bytes"));
        }
        let bytes = self.wire.bytes(length).await?;
        let id =
            str::from_utf8(&bytes).map_err(|_| Refusal::Malformed("a group id is not UTF-8"))?;
        Ok(id.into())
    }

    /// Returns the pod's index. Only its first appearance is decoded beyond its name.
    async fn pod(&mut self, length: usize, ordinal: u32) -> Result<u32, Refusal> {
        let object = self.object(length).await?;
        let identity = object.clone().and_then(|bytes| PodIdentity::decode(bytes).ok());
        let names = identity.and_then(|pod| pod.metadata).filter(|names| !names.name.is_empty());
        let key = match &names {
            Some(names) => PodKey::new(&names.namespace, &names.name, &names.uid),
            None => PodKey::new(b"", &ordinal.to_le_bytes(), &length.to_le_bytes()),
        };
        if let Some(&index) = self.indices.get(&key) {
            return Ok(index);
        }
        let name = names.map(|names| PodKey::of_name(&names.namespace, &names.name));
        self.request.names.extend(name.map(|name| (key, name)));
        self.add(key, object.and_then(|bytes| Pod::decode(bytes).ok()))
    }

    fn add(&mut self, key: PodKey, pod: Option<Pod>) -> Result<u32, Refusal> {
        let index = self.request.scale_up.pods.len() as u32;
        let mut pending = PendingPod::new(key, ASSUMED_WORK);
        let mut bytes = POD_BYTES;
        if let Some(pod) = pod {
            let patience = objects::patience(&pod);
            self.request.bad_annotations += u64::from(patience.is_err());
            pending = PendingPod {
                patience: patience.unwrap_or_default(),
                placeholder: objects::placeholder(&pod),
                unschedulable_since: objects::unschedulable_since(&pod),
                hard_zone_spread: objects::has_hard_zone_spread(&pod),
                ..PendingPod::requesting(key, &objects::requests(&pod))
            };
            bytes += self.preferences.add(index, pod);
        } else {
            self.request.undecodable_pods += 1;
        }
        self.keep(bytes)?;
        self.request.scale_up.pods.push(pending);
        self.indices.insert(key, index);
        Ok(index)
    }

    async fn node(&mut self, length: usize) -> Result<(), Refusal> {
        match self.object(length).await?.and_then(|bytes| NodeMapEntry::decode(bytes).ok()) {
            Some(NodeMapEntry { group, node }) => {
                let template = objects::template(node.unwrap_or_default());
                let labels = template
                    .labels
                    .iter()
                    .map(|(key, value)| LABEL_BYTES + key.len() + value.len());
                self.keep(LABEL_BYTES + group.len() + labels.sum::<usize>())?;
                self.templates.insert(group.as_str().into(), template);
            }
            None => self.request.undecodable_nodes += 1,
        }
        Ok(())
    }

    /// Skips an object that is too large to be one.
    async fn object(&mut self, length: usize) -> Result<Option<Bytes>, Refusal> {
        if length > LARGEST_OBJECT {
            return self.wire.skip(length).await.map(|()| None);
        }
        if length > self.largest {
            self.keep(length - self.largest)?;
            self.largest = length;
        }
        self.wire.bytes(length).await.map(Some)
    }

    /// Refuses rather than waits: requests that each hold a part would wait on each other.
    fn keep(&mut self, bytes: usize) -> Result<(), Refusal> {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
        let more = self.memory.try_acquire_many(bytes).map_err(|_| Refusal::TooMuch(MEMORY))?;
        match &mut self.held {
            Some(held) => held.merge(more),
            None => self.held = Some(more),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
