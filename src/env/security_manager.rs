//! The application's key for what goes to disk.

use chacha20poly1305::XChaCha20Poly1305;
use chacha20poly1305::aead::{Generate, Key, KeyInit};

use super::conf::{Conf, keys};

/// Holds the key, which is never written anywhere: files left by a crash cannot be read.
pub(crate) struct SecurityManager {
    io_key: Option<Key<XChaCha20Poly1305>>,
}

impl SecurityManager {
    /// The driver makes the key.
    pub(crate) fn for_driver(conf: &Conf) -> Self {
        Self {
            io_key: conf
                .value(&keys::IO_ENCRYPTION)
                .then(Key::<XChaCha20Poly1305>::generate),
        }
    }

    pub(crate) fn io_cipher(&self) -> Option<XChaCha20Poly1305> {
        self.io_key.as_ref().map(XChaCha20Poly1305::new)
    }
}
