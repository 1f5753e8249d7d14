//! A replication connection before it streams, and what it tells about the server.

use super::{Connection, Database, Mode};
use crate::error::{INSUFFICIENT_PRIVILEGE, Result};
use crate::lsn::Lsn;
use crate::stop::StopHandle;

/// The first half of the lead's advisory lock: "w2cr" in ASCII.
const LEAD_LOCK_CLASS: u32 = 0x7732_6372;

pub struct Server {
    pub connection: Connection,
    pub info: ServerInfo,
}

/// The server's identity and state at the time of connecting.
#[derive(Clone, Default)]
pub struct ServerInfo {
    pub system_id: String,
    pub timeline: u32,
    pub end_of_wal: Lsn,
    pub database_oid: u32,
    pub is_standby: bool,
    /// As `server_version_num` gives it.
    pub version: u32,
    /// When the server was started, in seconds since 1970.
    pub started_at: String,
}

impl Server {
    /// Opens a replication connection, whose waits end when `stop` is requested.
    pub fn connect(database: &Database, stop: &StopHandle) -> Result<Self> {
        let mut connection = Connection::open(database, Mode::Replication)?;
        connection.interrupt_on(stop);
        connection.disable_timeouts()?;
        let info = ServerInfo::read(&mut connection)?;
        Ok(Self { connection, info })
    }

    /// Takes the advisory lock that makes this the one relay of a slot, and reads `info` again.
    ///
    /// Gives the server process that has the lock, if it is another. The slot cannot serve as the lock: it may
    /// not exist yet, and is held only once the position to read it from is known.
    pub fn take_lead(&mut self, slot: &str) -> Result<Option<u32>> {
        let key = crc32fast::hash(slot.as_bytes()) >> 1;
        let holder = self.connection.query_one(&format!(
            "SELECT CASE WHEN NOT pg_catalog.pg_try_advisory_lock({LEAD_LOCK_CLASS}, {key}) THEN coalesce( \
               (SELECT min(pid) FROM pg_catalog.pg_locks WHERE locktype = 'advisory' AND granted \
                AND (classid, objid, objsubid) = ({LEAD_LOCK_CLASS}, {key}, 2)), 0) END"
        ));
        let holder = match holder {
            // Where advisory locks are revoked, the slot alone keeps two relays apart.
            Err(error) if error.has_sqlstate(INSUFFICIENT_PRIVILEGE) => None,
            row => row?.get(0)?,
        };
        self.info = ServerInfo::read(&mut self.connection)?;
        Ok(holder)
    }

    /// Finds where this server's history left an earlier timeline, if it descends from it.
    pub fn end_of_timeline(&mut self, earlier: u32) -> Result<Option<Lsn>> {
        if earlier >= self.info.timeline {
            return Ok(None);
        }
        let history: String =
            self.connection.query_one(&format!("TIMELINE_HISTORY {}", self.info.timeline))?.get(1)?;
        let switch_point = |line: &str| {
            let mut fields = line.split_whitespace();
            fields.next().filter(|timeline| timeline.parse() == Ok(earlier)).and(fields.next())?.parse().ok()
        };
        Ok(history.lines().find_map(switch_point))
    }
}

impl ServerInfo {
    fn read(connection: &mut Connection) -> Result<Self> {
        let system = connection.query_one("IDENTIFY_SYSTEM")?;
        let state = connection.query_one(
            "SELECT oid, pg_catalog.pg_is_in_recovery(), pg_catalog.current_setting('server_version_num'), \
             extract(epoch FROM pg_catalog.pg_postmaster_start_time()) \
             FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database()",
        )?;
        Ok(Self {
            system_id: system.get(0)?,
            timeline: system.get(1)?,
            end_of_wal: system.get(2)?,
            database_oid: state.get(0)?,
            is_standby: state.get(1)?,
            version: state.get(2)?,
            started_at: state.get(3)?,
        })
    }

    pub fn can_decode_as_standby(&self) -> bool {
        self.version >= 160_000
    }
}
