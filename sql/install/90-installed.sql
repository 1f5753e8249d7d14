-- Installing writes no row, but a subscription that is made or refreshed later looks for the new tables.
SELECT wal2cdc._warn_of_subscribers(NULL);
