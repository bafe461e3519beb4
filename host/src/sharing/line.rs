//! An attacher's line to the owner, on which any of its threads can ask and one reads the answers.

use std::collections::HashMap;
use std::fs::File;
use std::io::ErrorKind;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, TryRecvError};
use std::time::Duration;

use super::messages::{Answer, Query, ToOwner};
use super::socket::Socket;
use crate::mutex::Mutex;
use crate::wait::Waiter;
use crate::{Error, Result};

pub struct OwnerLine {
    pub socket: Socket,
    next_number: AtomicU64,
    /// Who waits for each answer, or `None` once no more will come.
    askers: Mutex<Option<HashMap<u64, mpsc::Sender<Answer>>>>,
}

fn closed() -> Error {
    Error::System { what: "reach the service's owner", reason: "this process is no longer attached".into() }
}

impl OwnerLine {
    pub fn new(socket: Socket) -> Self {
        Self { socket, next_number: AtomicU64::new(0), askers: Mutex::new(Some(HashMap::new())) }
    }

    /// Sends a message once the owner has room for it.
    pub fn send(&self, message: &ToOwner, file: Option<&File>, waiter: &Waiter) -> Result<()> {
        loop {
            match self.socket.send(message, file) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    waiter.pause(|| "a message to the owner".into())?
                }
                sent => return sent.map_err(Error::system("reach the service's owner")),
            }
        }
    }

    pub fn ask(&self, query: Query, file: Option<&File>, timeout: Duration) -> Result<Answer> {
        let number = self.next_number.fetch_add(1, Relaxed);
        let (sender, answers) = mpsc::channel();
        self.askers.lock().as_mut().ok_or_else(closed)?.insert(number, sender);
        let waiter = Waiter::new(timeout);
        self.send(&ToOwner::Ask(number, query), file, &waiter)?;
        loop {
            match answers.try_recv() {
                Ok(answer) => return Ok(answer),
                Err(TryRecvError::Empty) => waiter.pause(|| "the wait for the service's owner".into())?,
                Err(TryRecvError::Disconnected) => return Err(closed()),
            }
        }
    }

    /// Hands an answer to its asker, unless that has given up.
    pub fn deliver(&self, number: u64, answer: Answer) {
        if let Some(asker) = self.askers.lock().as_mut().and_then(|askers| askers.remove(&number)) {
            let _ = asker.send(answer);
        }
    }

    /// Fails every question, from now on too.
    pub fn stop_answering(&self) {
        *self.askers.lock() = None;
    }
}
