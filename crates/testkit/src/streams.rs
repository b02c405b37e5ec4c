//! As much of a kubelet as `kubectl port-forward` and `exec` need. The API server passes the WebSocket on.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;

use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};

use crate::control_plane::ControlPlane;

/// By their names.
pub type Pods = Arc<Mutex<BTreeMap<String, Container>>>;

#[derive(Clone)]
pub struct Container {
    /// Where its port really is.
    pub admin: SocketAddr,
    pub command: Arc<CommandFor>,
}

/// What runs for these arguments.
type CommandFor = dyn Fn(&[String]) -> Command + Send + Sync;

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
            tokio::spawn(accept(socket, Arc::clone(&theirs)));
        }
    });
    pods
}

async fn accept(socket: TcpStream, pods: Pods) -> Option<()> {
    let mut uri = http::Uri::default();
    let agree = |request: &Request, mut response: Response| {
        uri = request.uri().clone();
        response
            .headers_mut()
            .insert("sec-websocket-protocol", "v4.channel.k8s.io".parse().unwrap());
        Ok(response)
    };
    let client = tokio_tungstenite::accept_hdr_async(socket, agree).await.ok()?;
    let container = pods.lock().get(uri.path().split('/').nth(3)?)?.clone();
    if uri.path().starts_with("/exec/") {
        let query = form_urlencoded::parse(uri.query()?.as_bytes());
        let words = query.filter(|(key, _)| key == "command").map(|(_, word)| word.into_owned());
        exec(client, (container.command)(&words.skip(1).collect::<Vec<_>>())).await
    } else {
        forward(client, uri.query()?.strip_prefix("port=")?.parse().ok()?, container.admin).await
    }
}

/// Channels 1 and 2 are its output, and 3 is how it ended.
async fn exec(mut client: WebSocketStream<TcpStream>, command: Command) -> Option<()> {
    let output = tokio::process::Command::from(command).output().await.ok()?;
    let status = json!({"status": if output.status.success() { "Success" } else { "Failure" }});
    for (channel, bytes) in [(1, output.stdout), (2, output.stderr), (3, status.to_string().into())]
    {
        client.send(Message::binary([vec![channel], bytes].concat())).await.ok()?;
    }
    client.close(None).await.ok()
}

/// Channel 0 is the data and 1 the errors. Each begins with the port's number.
async fn forward(
    mut client: WebSocketStream<TcpStream>,
    port: u16,
    address: SocketAddr,
) -> Option<()> {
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
