import logging
import re
from http.client import HTTPConnection

import psutil

from delemera.cluster.connect import local_cluster
from delemera.config.search import SearchSettings
from delemera.config.settings import Settings


def test_the_log_names_a_dashboard_that_only_this_machine_can_reach(tmp_path, caplog):
    caplog.set_level(logging.INFO, "delemera")
    with local_cluster(tmp_path, Settings(search=SearchSettings(workers=1)), None):
        port = int(re.search(r"dashboard: http://127\.0\.0\.1:(\d+)/status", caplog.text)[1])
        listening = [c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        assert {address.ip for address in listening if address.port == port} == {"127.0.0.1"}
        for page, status in [("/status", 200), ("/info/main/workers.html", 404)]:
            connection = HTTPConnection("127.0.0.1", port)
            connection.request("GET", page)
            assert connection.getresponse().status == status
            connection.close()
