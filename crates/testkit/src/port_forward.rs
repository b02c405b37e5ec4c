//! As much of a kubelet as `kubectl port-forward` needs. The API server passes the WebSocket on.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};

use crate::control_plane::ControlPlane;

/// By each pod's name, where its port really is.
pub type Pods = Arc<Mutex<BTreeMap<String, SocketAddr>>>;

/// Serves the pods of this Node.
pub async fn serve(cluster: &ControlPlane, node: &str) -> Pods {
    let (listener, pods) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Pods::default());
    let (url, _) = crate::terminate_tls(listener.local_addr().unwrap()).await;
    let port: u16 = url.rsplit(':').next().unwrap().parse().unwrap();
    let status = json!({
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
    });
    cluster.patch(&format!("/api/v1/nodes/{node}/status"), json!({"status": status})).await;
    let theirs = Arc::clone(&pods);
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(forward(socket, Arc::clone(&theirs)));
        }
    });
    pods
}

/// Channel 0 is the data and 1 the errors. Each begins with the port's number.
async fn forward(socket: TcpStream, pods: Pods) -> Option<()> {
    let mut uri = http::Uri::default();
    let accept = |request: &Request, mut response: Response| {
        uri = request.uri().clone();
        response
            .headers_mut()
            .insert("sec-websocket-protocol", "v4.channel.k8s.io".parse().unwrap());
        Ok(response)
    };
    let mut client = tokio_tungstenite::accept_hdr_async(socket, accept).await.ok()?;
    let port: u16 = uri.query()?.strip_prefix("port=")?.parse().ok()?;
    let address = *pods.lock().get(uri.path().rsplit('/').next()?)?;
    let (mut pod, mut buffer) = (TcpStream::connect(address).await.ok()?, vec![0; 16_384]);
    for channel in [0, 1] {
        client.send(Message::binary([&[channel][..], &port.to_le_bytes()].concat())).await.ok()?;
    }
    loop {
        tokio::select! {
            message = client.next() => pod.write_all(message?.ok()?.into_data().get(1..)?).await.ok()?,
            read = pod.read(&mut buffer) => {
                let read = read.ok().filter(|read| *read > 0)?;
                client.send(Message::binary([&[0][..], &buffer[..read]].concat())).await.ok()?;
            }
        }
    }
}
