//! What the entries after the moment say about the row: the values that they replaced.

use super::{Alteration, Image, Images, Obstacle, Step};
use crate::options::BeforeImage;

/// Why later entries can add nothing.
pub(super) enum End {
    /// The row came later.
    Created,
    WholeRow,
    Obstacle(Obstacle),
}

#[derive(Default)]
pub(super) struct Future {
    pub old: Image,
    /// What has been done to the columns since the moment.
    pub since: Vec<Alteration>,
    /// The columns that were dropped since, and took their values with them.
    pub lost: Vec<(String, Obstacle)>,
    pub end: Option<End>,
}

/// An image from after these alterations, with the columns from before them.
pub(super) fn undo(alterations: &[Alteration], image: Image) -> Image {
    alterations.iter().rev().fold(image, |image, alteration| alteration.undo(image))
}

impl Future {
    pub fn is_open(&self) -> bool {
        self.end.is_none()
    }

    pub fn take(&mut self, step: &Step, images: Images) {
        if !self.is_open() {
            return;
        }
        let obstacle = |what| Some(End::Obstacle(Obstacle { committed_at: step.committed_at, what }));
        let is_logged = images.keep_old_values()
            && !step.unavailable().iter().any(|name| name == "before")
            && !(images.before == BeforeImage::Changed && step.moved_out);
        self.end = match step.before.filter(|_| is_logged).and_then(Image::parse) {
            _ if step.op == "c" || step.moved_in => Some(End::Created),
            _ if step.op == "t" => obstacle("a TRUNCATE, which logs no old rows"),
            None => obstacle("a change whose old row was not logged"),
            Some(replaced) => {
                self.old = undo(&self.since, replaced).overlaid(std::mem::take(&mut self.old));
                (images.before == BeforeImage::Full || step.op == "d").then_some(End::WholeRow)
            }
        };
    }

    /// Takes a break in. Without an alteration, any row may have changed.
    pub fn take_break(&mut self, alteration: Option<Alteration>, committed_at: i64) {
        if !self.is_open() {
            return;
        }
        let Some(alteration) = alteration else {
            let what = "a schema change or a change without a replica identity, which logs no old rows";
            self.end = Some(End::Obstacle(Obstacle { committed_at, what }));
            return;
        };
        let obstacle = Obstacle { committed_at, what: "the drop of a column, which logs no old rows" };
        for name in &alteration.dropped {
            let then = self.since.iter().rev().try_fold(name.as_str(), |name, it| it.earlier_name(name));
            self.lost.extend(then.map(|name| (name.to_owned(), obstacle)));
        }
        self.since.push(alteration);
    }
}
