"""The list of studies, links by accession number, and the table of decisions."""

import io
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import RedirectResponse

from dicomnode.node.admin.audit import decisions_table
from dicomnode.node.admin.status import Shown
from dicomnode.node.context import NodeContext
from dicomnode.node.reading.worklist import ids_with_accession, read_worklist
from dicomnode.system.tables import ENCODING, XLSX_MEDIA_TYPE, TableWriter, write_xlsx
from dicomnode.web.rendering import fragment, page


def worklist_routes(node: NodeContext) -> APIRouter:
    """The list as a page and as a part for updates, and the downloads."""
    router = APIRouter()

    def listing(
        q: str = "", show: Shown = Shown.ALL, number: Annotated[int, Query(alias="page", ge=1, lt=10**6)] = 1
    ) -> dict[str, object]:
        return {"worklist": read_worklist(node.engine, show, q, number), "q": q, "show": show, "number": number}

    @router.get("/")
    def whole_page(request: Request, values: Annotated[dict[str, object], Depends(listing)]) -> Response:
        return page(request, "studies.html", 200, **values)

    @router.get("/worklist")
    def list_alone(request: Request, values: Annotated[dict[str, object], Depends(listing)]) -> dict[str, str]:
        return {"html": fragment(request, "worklist.html", **values)}

    @router.get("/accession/{accession_number:path}")
    def by_accession(accession_number: str) -> Response:
        ids = ids_with_accession(node.engine, accession_number)
        if not ids:
            raise HTTPException(404, f"No study has the accession number {accession_number[:64]}.")
        if len(ids) > 1:
            return RedirectResponse(f"/?{urlencode({'q': accession_number})}", 303)
        return RedirectResponse(f"/studies/{ids[0]}", 303)

    @router.get("/decisions.csv")
    def decisions_as_csv() -> Response:
        table = decisions_table(node.engine, node.pipeline)
        text = io.StringIO()
        TableWriter(text, table.columns).write(table.rows)
        return Response(text.getvalue().encode(ENCODING), media_type="text/csv; charset=utf-8")

    @router.get("/decisions.xlsx")
    def decisions_as_workbook() -> Response:
        table = decisions_table(node.engine, node.pipeline)
        workbook = io.BytesIO()
        write_xlsx(workbook, table.columns, table.rows)
        return Response(workbook.getvalue(), media_type=XLSX_MEDIA_TYPE)

    return router
