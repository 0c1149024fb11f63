"""What a column's name says about it, in English and Korean."""

import re
import unicodedata

_NUMBERED = r"(?:id|ids|no|nr|nbr|num|number|key|code|cd|identifier|uid|uuid|guid|sn)"
_PATIENT = r"(?:patient|pat|pt|ptnt|person|subject|subj|member|participant|client|bene|beneficiary)"
_PERSON = (
    rf"(?:{_PATIENT}|first|last|full|given|family|middle|maiden|nick|sur|f|l|doctor|dr|physician"
    "|provider|surgeon|nurse|guardian|contact|kin|mother|father|spouse|user|staff|attending)"
)

# English topics match whole words. Korean has no spaces to go by, so its topics match anywhere.
_TOPICS = {
    "patient": (
        rf"{_PATIENT} ?{_NUMBERED}|^{_PATIENT}$|^pid$|usubjid|uniquepid|mrn|empi|mpi"
        rf"|(?:chart|medical record|med rec|hospital|unit|nhs) ?(?:no|nbr|num|number)|indi dscm no",
        "(?:환자|대상자|개인|수진자|가입자|회원) ?(?:고유|식별|일련|대체|등록)? ?"
        "(?:번호|id|no|코드|키|아이디)"
        "|^등록 ?번호|차트 ?번호|병록 ?번호|의무기록 ?번호",
    ),
    "key": (
        r"id|ids|no$|nbr$|number$|num$|key$|uid|uuid|guid|identifier|index|idx|rowid|recordid|^row$"
        r"|unnamed|serial|accession|npi|csn|^bed$|^room$|\w*(?:enc|encounter|visit|stay|case|claim"
        r"|study|adm|admission|hospital|ward|unit|provider|order|event|appointment|staff)id",
        "번호|아이디|연번|순번",
    ),
    "personal number": (
        r"ssn|social security|rrn|jumin|resident (?:registration|no|number|id)|national id|passport"
        r"|licen[cs]e|account (?:no|number)|policy (?:no|number)|drivers",
        "주민 ?(?:등록)? ?번호|여권|면허|계좌|증번호",
    ),
    "contact": (
        r"phone|telephone|tel|mobile|cellphone|fax|e ?mail|hp|contact (?:no|number)",
        "전화|연락처|휴대폰|핸드폰|이메일|팩스",
    ),
    "name": (
        rf"{_PERSON}(?: s)? ?(?:name|nm)|^names?$|^(?:first|last|maiden)$|forename|initials"
        r"|^(?:attending |referring )?(?:doctor|physician|surgeon|nurse|attending|guardian)$",
        "성명|이름|성함|(?:환자|수진자|보호자|의사)명|주치의|담당의|진료의|집도의|^보호자$",
    ),
    "address": (r"address|addr|street", "주소"),
    "coordinates": (r"lat|lon|lng|latitude|longitude", "^위도|^경도$"),
    "free text": (r"notes?|comments?|remarks?|memo|narrative|free text", "메모|비고|소견|특이사항"),
    "sex": (r"sex|gender|male|female", "성별"),
    "age": (r"(?:pt|pat|patient)?age(?:grp|group|yrs?|years|cat|band)?", "나이|연령"),
    "short unit": (r"days?|weeks?|months?|gestational|gest", "개월|일령|주수"),
    "birth": (r"dob|birth|birthdate|birthday|born|dateofbirth|brth|yob", "생년|생일|출생"),
    "date": (
        r"\w*date|dt|dttm|datetime|timestamp|dob|dod|ymd|yob|\w*year$|year of \w+",
        "일자|일시|날짜|년월|연도|년도|생년|(?:입원|퇴원|내원|진료|방문|수술|검사|진단|사망|생)일$",
    ),
    "zip": (r"zip\w*|postal\w*|post ?code", "우편"),
    "place": (
        r"city|town|county|state|province|region|district|country|borough|municipality|residence"
        r"|birthplace|neighbou?rhood|suburb|village|tract|fips|sido|sigungu"
        r"|^(?:hospital|site|facility|cent(?:er|re)) ?(?:id|code|name)?$",
        "지역|거주|시도|시군구|읍면동|도시|국가|출생지",
    ),
    "demographic": (
        r"race|ethnic\w*|marital|language|nationality|education|occupation",
        "인종|민족|국적|결혼|혼인|학력|직업",
    ),
    "diagnosis": (
        r"diag|diagnos[ie]s\w*|\w*dx|dgns|icd\w*|kcd|sick|disease (?:code|name)|^disease$"
        r"|condition (?:code|source)|^(?:medical )?condition$",
        "진단|상병|질병 ?코드|병명|질환 ?코드",
    ),
    "count": (r"number|num|n|count|cnt|total|seq|rank|priority", "수$|순위|순번"),
    "code": (
        r"id|code|cd|type|class|category|status|group|cpt|hcpcs|\w*drg",
        "코드|구분|유형|종류|분류|상태",
    ),
    "version": (r"version|ver|revision|flag|type", "버전"),
    "sensitive": (
        r"hiv|aids|std|sti|hepatitis|psych\w*|mental|suicid\w*|smok\w*|tobacco|alcohol|substance"
        r"|pregnan\w*|abortion|religion|income|salary|insurance|genetic",
        "흡연|음주|정신|임신|종교|소득|보험|유전|장애",
    ),
    "death": (
        r"death\w*|\w*death|dead|died|dod|deceased|expired?|mortality|surviv\w*|alive",
        "사망|생존",
    ),
    "end of stay": (
        r"length of stay|los|disch\w*|\w*discharge\w*|disposition",
        "퇴원|재원|입원 ?(?:일수|기간)",
    ),
}


def topics(name: str) -> frozenset[str]:
    """The topics that a column's name touches, such as `age`, `patient` or `contact`."""
    name = unicodedata.normalize("NFKC", name)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[\W\d_]+", " ", name)
    words = " ".join(re.sub(r"(?<=[가-힣])(?=[A-Za-z])", " ", words).lower().split())
    return frozenset(
        topic
        for topic, (english, korean) in _TOPICS.items()
        if re.search(rf"\b(?:{english})\b|{korean}", words)
    )
