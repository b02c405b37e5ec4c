//! The certificate that we serve.
//!
//! Cluster-autoscaler reads its trust file once, so a generated root lives on disk and is never
//! replaced. Leaves are signed by it as needed and stay in memory.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use jiff::Timestamp;
use parking_lot::RwLock;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use spot_expander_core::model::TimestampExt;
use tokio_rustls::TlsAcceptor;
use tracing::info;

use super::file::write_atomically;

const DAY: Duration = Duration::from_hours(24);
const ROOT_DAYS: u32 = 30 * 365;
const LEAF_DAYS: u32 = 30;
const RENEW_DAYS_EARLY: u32 = 10;

/// The one provider behind every TLS connection, in or out.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is far quicker to build")]
pub fn crypto_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

#[derive(Clone, Debug)]
pub enum CertificateSource {
    Generated { dir: PathBuf },
    Files { certificate: PathBuf, key: PathBuf },
}

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("can't use {path}: {cause}")]
    File { path: PathBuf, cause: String },
    #[error(
        "{0} has no usable ca.key for its ca.crt: restore the key, or delete both and restart \
         cluster-autoscaler so that it trusts the new root"
    )]
    RootKey(PathBuf),
    #[error("can't create a certificate: {0}")]
    Generate(#[from] rcgen::Error),
    #[error(transparent)]
    Write(#[from] io::Error),
}

#[derive(Debug)]
pub struct Certificates {
    source: CertificateSource,
    current: RwLock<Leaf>,
}

#[derive(Clone, Debug)]
struct Leaf {
    key: Arc<CertifiedKey>,
    starts: Timestamp,
    ends: Timestamp,
}

impl Certificates {
    pub fn load(source: CertificateSource, now: Timestamp) -> Result<Self, CertificateError> {
        if let CertificateSource::Generated { dir } = &source {
            ensure_root(dir, now)?;
        }
        Ok(Self { current: RwLock::new(source.leaf(now)?), source })
    }

    pub fn acceptor(self: Arc<Self>) -> Result<TlsAcceptor, rustls::Error> {
        let mut config = ServerConfig::builder_with_provider(crypto_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(self);
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Arc::new(config).into())
    }

    pub fn expiry(&self) -> Timestamp {
        self.current.read().ends
    }

    /// A pair that can't be loaded, as half-way through a rotation, leaves the last good one.
    pub fn refresh(&self, now: Timestamp) -> Result<(), CertificateError> {
        let current = self.current.read().clone();
        let good = current.starts..current.ends.minus(DAY * RENEW_DAYS_EARLY);
        if matches!(self.source, CertificateSource::Generated { .. }) && good.contains(&now) {
            return Ok(());
        }
        let next = self.source.leaf(now)?;
        if next.key.cert != current.key.cert {
            info!(expires = %next.ends, "serving a new certificate");
            *self.current.write() = next;
        }
        Ok(())
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(Arc::clone(&self.current.read().key))
    }
}

impl CertificateSource {
    fn leaf(&self, now: Timestamp) -> Result<Leaf, CertificateError> {
        match self {
            Self::Generated { dir } => {
                let key = KeyPair::generate()?;
                let hosts = ["localhost", "127.0.0.1", "::1"];
                let mut params = parameters("spot-expander", &hosts, LEAF_DAYS, now)?;
                params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
                params.use_authority_key_identifier_extension = true;
                let chain = vec![params.signed_by(&key, &root(dir)?)?.into()];
                Leaf::new(chain, key.into()).map_err(unusable(dir))
            }
            Self::Files { certificate, key } => {
                let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
                let private = PrivateKeyDer::from_pem_file(key).map_err(unusable(key))?;
                Leaf::new(chain.map_err(unusable(certificate))?, private)
                    .map_err(unusable(certificate))
            }
        }
    }
}

impl Leaf {
    fn new(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> Result<Self, String> {
        let first = chain.first().ok_or("it holds no PEM certificate")?;
        let (_, parsed) =
            x509_parser::parse_x509_certificate(first).map_err(|error| error.to_string())?;
        let moment = |time: x509_parser::time::ASN1Time| {
            Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX)
        };
        let (starts, ends) =
            (moment(parsed.validity().not_before), moment(parsed.validity().not_after));
        let key = CertifiedKey::from_der(chain, key, &crypto_provider()).map_err(|error| {
            format!("the key is not this certificate's, or not supported ({error})")
        })?;
        Ok(Self { key: Arc::new(key), starts, ends })
    }
}

/// The key is written first. A root signed anew with the same key and name is trusted by whoever
/// trusted the old one, so neither a crash in between nor a lost ca.crt does harm.
fn ensure_root(dir: &Path, now: Timestamp) -> Result<(), CertificateError> {
    let (certificate, key) = (dir.join("ca.crt"), dir.join("ca.key"));
    if certificate.exists() {
        return Ok(());
    }
    if !key.exists() {
        let pem = KeyPair::generate()?.serialize_pem();
        write_atomically(&key, 0o600, |file| file.write_all(pem.as_bytes()))?;
    }
    let mut params = parameters("spot-expander root", &[], ROOT_DAYS, now)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let pem = params.self_signed(&root_key(dir)?)?.pem();
    write_atomically(&certificate, 0o644, |file| file.write_all(pem.as_bytes()))?;
    info!("created a root certificate; cluster-autoscaler must trust {}", certificate.display());
    Ok(())
}

fn root(dir: &Path) -> Result<Issuer<'static, KeyPair>, CertificateError> {
    let path = dir.join("ca.crt");
    let certificate = CertificateDer::from_pem_file(&path).map_err(unusable(&path))?;
    let key = root_key(dir)?;
    let (_, parsed) = x509_parser::parse_x509_certificate(&certificate).map_err(unusable(&path))?;
    if parsed.public_key().subject_public_key.data != key.public_key_raw() {
        return Err(CertificateError::RootKey(dir.to_owned()));
    }
    Issuer::from_ca_cert_der(&certificate, key).map_err(unusable(&path))
}

fn root_key(dir: &Path) -> Result<KeyPair, CertificateError> {
    let pem = fs::read_to_string(dir.join("ca.key")).ok();
    pem.and_then(|pem| KeyPair::from_pem(&pem).ok())
        .ok_or_else(|| CertificateError::RootKey(dir.to_owned()))
}

fn parameters(
    name: &str,
    hosts: &[&str],
    days: u32,
    now: Timestamp,
) -> Result<CertificateParams, rcgen::Error> {
    let mut params =
        CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>())?;
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = SystemTime::from(now.minus(DAY)).into();
    params.not_after = SystemTime::from(now.plus(DAY * days)).into();
    Ok(params)
}

fn unusable<E: ToString>(path: &Path) -> impl Fn(E) -> CertificateError {
    move |cause| CertificateError::File { path: path.to_owned(), cause: cause.to_string() }
}

#[cfg(test)]
mod tests {
    use rustls::RootCertStore;
    use rustls::client::WebPkiServerVerifier;
    use rustls::client::danger::ServerCertVerifier;
    use rustls::pki_types::UnixTime;

    use super::*;

    fn generated(dir: &Path, now: Timestamp) -> Result<Certificates, CertificateError> {
        Certificates::load(CertificateSource::Generated { dir: dir.to_owned() }, now)
    }

    /// As cluster-autoscaler does it: the trust file is read once.
    fn truster(dir: &Path) -> impl Fn(&Certificates, &'static str, Timestamp) -> bool + use<> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(dir.join("ca.crt")).unwrap()).unwrap();
        let provider = Arc::new(crypto_provider());
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build().unwrap();
        move |served, host, now| {
            let now = UnixTime::since_unix_epoch(now.after(Timestamp::UNIX_EPOCH));
            let leaf = &served.current.read().key.cert[0];
            verifier.verify_server_cert(leaf, &[], &host.try_into().unwrap(), &[], now).is_ok()
        }
    }

    #[test]
    fn a_leaf_renews_under_the_root_that_is_already_trusted() {
        let (dir, start) = (tempfile::tempdir().unwrap(), Timestamp::now());
        let served = generated(dir.path(), start).unwrap();
        let trusts = truster(dir.path());
        let later = start.plus(DAY * 400);
        assert!(!trusts(&served, "localhost", later));

        served.refresh(later).unwrap();
        assert!(["localhost", "127.0.0.1", "::1"].iter().all(|host| trusts(&served, host, later)));
    }

    #[test]
    fn a_lost_root_certificate_is_signed_again_and_stays_trusted() {
        let (dir, now) = (tempfile::tempdir().unwrap(), Timestamp::now());
        generated(dir.path(), now).unwrap();
        let trusts = truster(dir.path());
        fs::remove_file(dir.path().join("ca.crt")).unwrap();
        assert!(trusts(&generated(dir.path(), now).unwrap(), "localhost", now));
    }

    #[test]
    fn a_root_with_the_wrong_key_is_reported_and_not_replaced() {
        let (dir, now) = (tempfile::tempdir().unwrap(), Timestamp::now());
        generated(dir.path(), now).unwrap();
        fs::write(dir.path().join("ca.key"), KeyPair::generate().unwrap().serialize_pem()).unwrap();
        assert!(matches!(generated(dir.path(), now), Err(CertificateError::RootKey(_))));
    }
}
