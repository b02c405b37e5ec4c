//! Reads a replica's routes as `kubectl port-forward` would. That goes through its kubelet, and so
//! needs no route from the API server to the pod.

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;

use super::client::fault;
use super::{Cluster, Replica};

#[derive(Debug, thiserror::Error)]
pub enum ForwardError {
    #[error("can't forward its port, which takes the permission pods/portforward: {0}")]
    Forward(String),
    #[error("the port was not forwarded")]
    NoStream,
    #[error(transparent)]
    Request(#[from] http::Error),
    #[error("it did not answer")]
    Http(#[from] hyper::Error),
}

impl Cluster {
    pub async fn read_route(
        &self,
        replica: &Replica,
        route: &str,
    ) -> Result<http::Response<Bytes>, ForwardError> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &replica.namespace);
        let ports = pods.portforward(&replica.name, &[replica.port]).await;
        let mut ports = ports.map_err(|error| ForwardError::Forward(fault(&error).message))?;
        let stream = ports.take_stream(replica.port).ok_or(ForwardError::NoStream)?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let request =
            http::Request::get(route).header("host", "localhost").body(Empty::<Bytes>::new())?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok(http::Response::from_parts(head, body.collect().await?.to_bytes()))
    }
}
