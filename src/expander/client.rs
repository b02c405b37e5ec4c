//! Cluster-autoscaler's end of the protocol, for the demo.

use std::net::SocketAddr;

use prost::Message;
use spot_expander_core::model::timing::CALL_TIMEOUT;
use spot_expander_core::model::{GroupId, PendingPod, ScaleUpRequest};
use tonic::transport::{Certificate, Channel, ClientTlsConfig};

use super::proto::grpcplugin;
use super::proto::grpcplugin::BestOptionsRequest;
use super::proto::grpcplugin::expander_client::ExpanderClient;
use super::proto::kubernetes::{
    Container, ObjectMeta, Pod, PodSpec, Quantity, ResourceRequirements,
};

#[derive(Clone)]
pub struct Client(ExpanderClient<Channel>);

impl Client {
    pub async fn connect(
        address: SocketAddr,
        root: &[u8],
    ) -> Result<Self, tonic::transport::Error> {
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(root));
        let endpoint = tonic::transport::Endpoint::from_shared(format!("https://{address}"))?;
        let channel = endpoint.tls_config(tls)?.timeout(CALL_TIMEOUT).connect().await?;
        Ok(Self(ExpanderClient::new(channel)))
    }

    pub async fn best_options(
        &mut self,
        scale_up: &ScaleUpRequest,
    ) -> Result<Vec<GroupId>, tonic::Status> {
        let options = scale_up.candidates.iter().map(|candidate| grpcplugin::Option {
            node_group_id: candidate.group.as_ref().to_owned(),
            node_count: candidate.nodes.cast_signed(),
            pod_bytes: scale_up
                .pods_in(&candidate.pods)
                .map(|pending| pod(*pending).encode_to_vec())
                .collect(),
            ..Default::default()
        });
        let request = BestOptionsRequest { options: options.collect(), ..Default::default() };
        let reply = self.0.best_options(request).await?.into_inner();
        Ok(reply.options.iter().map(|option| option.node_group_id.as_str().into()).collect())
    }
}

fn pod(pod: PendingPod) -> Pod {
    let requests = [("cpu".to_owned(), Quantity { string: format!("{}m", pod.work) })].into();
    let container =
        Container { resources: Some(ResourceRequirements { requests }), ..Default::default() };
    Pod {
        metadata: Some(ObjectMeta { name: format!("{:?}", pod.key), ..Default::default() }),
        spec: Some(PodSpec { containers: vec![container], ..Default::default() }),
        status: None,
    }
}
