//! Runs one of our commands in a replica, as `kubectl exec` would.

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::AttachParams;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::client::fault;
use super::{Cluster, Replica};

/// Of each stream.
const MAX_BYTES: u64 = 16 << 20;

pub struct Output {
    pub stdout: String,
    pub stderr: String,
    /// Why it did not succeed.
    pub failure: Option<String>,
}

impl Cluster {
    pub async fn exec(&self, replica: &Replica, arguments: &[String]) -> Result<Output, String> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &replica.namespace);
        let command =
            std::iter::once(env!("CARGO_PKG_NAME")).chain(arguments.iter().map(|it| &**it));
        let params = AttachParams::default().container(&replica.container.name);
        let process = pods.exec(&replica.name, command.collect::<Vec<_>>(), &params).await;
        let mut process = process.map_err(|error| fault(&error).message)?;
        let (stdout, stderr) = tokio::join!(text(process.stdout()), text(process.stderr()));
        let status = async { process.take_status()?.await }.await.unwrap_or_default();
        let failure = status.message.unwrap_or("the connection ended early".into());
        let succeeded = status.status.as_deref() == Some("Success");
        Ok(Output { stdout, stderr, failure: (!succeeded).then_some(failure) })
    }
}

async fn text(stream: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(stream) = stream {
        stream.take(MAX_BYTES).read_to_end(&mut bytes).await.ok();
    }
    String::from_utf8_lossy(&bytes).into()
}
